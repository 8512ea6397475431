"""Writes pipelines of scikit-learn, XGBoost and LightGBM as ONNX test cases, with ONNX Runtime's answers.

Usage: pipelines.py DIR   All are seeded, and exported with the converters' default options. Rows have NaNs and
unseen categories wherever the pipeline takes them. A ZipMap's answer is saved as its tensor of probabilities.
"""

import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
import xgboost
from numpy.typing import NDArray
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import cluster, decomposition, ensemble, linear_model, naive_bayes, neighbors, neural_network, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

ROWS, TRAINING, FEATURES = 300, 240, 6
Case = tuple[str, onnx.ModelProto, dict[str, NDArray[Any]]]

np.random.seed(0)  # of the estimators that are given none
random = np.random.default_rng(0)
numbers = random.standard_normal((ROWS, FEATURES), np.float32)
holed = np.where(random.random(numbers.shape) < 0.15, np.float32("nan"), numbers)
amount = numbers[:, 0] + numbers[:, 1] * numbers[:, 2] + random.standard_normal(ROWS, np.float32) / 2
two, four = (amount > 0).astype(np.int64), np.digitize(amount, [-1, 0, 1])
named = np.array(["low", "mid", "high", "très haut"])[four]


def scikit(name: str, estimator: Any, x: NDArray[Any], y: NDArray[Any] | None) -> Case:
    model = to_onnx(estimator.fit(x[:TRAINING], None if y is None else y[:TRAINING]), x[:1])
    return name, model, {"X": x[TRAINING:]}


def on_numbers() -> Iterator[Case]:
    scaled = preprocessing.StandardScaler
    yield scikit("logistic", linear_model.LogisticRegression(), numbers, two)
    yield scikit("logistic-named", make_pipeline(SimpleImputer(), scaled(), linear_model.LogisticRegression()), holed, named)
    yield scikit("ridge-classifier", linear_model.RidgeClassifier(), numbers, four)
    yield scikit("sgd", linear_model.SGDClassifier(loss="log_loss", alpha=0.1), numbers, four)
    yield scikit("linear", make_pipeline(SimpleImputer(strategy="median"), linear_model.LinearRegression()), holed, amount)
    yield scikit("polynomial", make_pipeline(preprocessing.PolynomialFeatures(), linear_model.Ridge()), numbers, amount)
    yield scikit("linear-svc", svm.LinearSVC(), numbers, two)
    yield scikit("svc", svm.SVC(), numbers, two)
    yield scikit("svc-pairs", svm.SVC(kernel="poly"), numbers, four)
    yield scikit("svc-probabilities", make_pipeline(scaled(), svm.SVC(probability=True)), numbers, named)
    yield scikit("svc-two-probabilities", svm.SVC(kernel="sigmoid", gamma=0.05, probability=True), numbers, two)
    yield scikit("svr", svm.SVR(), numbers, amount)
    yield scikit("one-class-svm", svm.OneClassSVM(), numbers, None)
    yield scikit("tree", tree.DecisionTreeClassifier(), holed, named)
    yield scikit("tree-regressor", tree.DecisionTreeRegressor(), holed, np.stack([amount, -amount], 1))
    yield scikit("forest", ensemble.RandomForestClassifier(21), holed, two)
    yield scikit("forest-named", ensemble.RandomForestClassifier(20, min_samples_leaf=5), holed, named)
    yield scikit("forest-regressor", ensemble.RandomForestRegressor(20), holed, amount)
    yield scikit("extra-trees", ensemble.ExtraTreesClassifier(20, max_depth=5), numbers, four)
    yield scikit("boosting", ensemble.GradientBoostingClassifier(n_estimators=20), numbers, two)
    yield scikit("boosting-named", ensemble.GradientBoostingClassifier(n_estimators=10), numbers, named)
    yield scikit("boosting-regressor", ensemble.GradientBoostingRegressor(n_estimators=20), numbers, amount)
    yield scikit("histograms", ensemble.HistGradientBoostingClassifier(max_iter=10), holed, four)
    yield scikit("histograms-regressor", ensemble.HistGradientBoostingRegressor(max_iter=10), holed, amount)
    yield scikit("adaboost", ensemble.AdaBoostClassifier(n_estimators=5), numbers, four)
    yield scikit("bayes", make_pipeline(preprocessing.MinMaxScaler(), naive_bayes.GaussianNB()), numbers, named)
    yield scikit("neighbours", neighbors.KNeighborsClassifier(), numbers, two)
    yield scikit("perceptron", neural_network.MLPClassifier((8,), max_iter=30), numbers, four)
    yield scikit("bins", make_pipeline(preprocessing.KBinsDiscretizer(encode="onehot-dense"), linear_model.LogisticRegression()), numbers, two)
    yield scikit("clusters", make_pipeline(decomposition.PCA(3), cluster.KMeans(4)), numbers, None)


def on_columns() -> Iterator[Case]:
    frame = pd.DataFrame({"age": holed[:, 0], "income": numbers[:, 1], "rooms": random.integers(1, 6, ROWS)})
    frame["city"] = pd.Series(random.choice(["Oslo", "Köln", "New York", ""], ROWS), dtype=object)
    frame.loc[TRAINING::7, ["city", "rooms"]] = ["Atlantis", 99]
    encoders = {
        "one-hot": preprocessing.OneHotEncoder(handle_unknown="ignore"),
        "ordinal": preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    }
    for kind, encoder in encoders.items():
        columns = make_column_transformer((SimpleImputer(), ["age", "income"]), (encoder, ["city"]), (encoder, ["rooms"]))
        for name, estimator in ("logistic", linear_model.LogisticRegression()), ("boosting", ensemble.GradientBoostingClassifier(n_estimators=10)):
            model = to_onnx(make_pipeline(columns, estimator).fit(frame[:TRAINING], named[:TRAINING]), frame[:1])
            yield f"columns-{kind}-{name}", model, {column: frame[[column]].to_numpy()[TRAINING:] for column in frame}


def on_texts() -> Iterator[Case]:
    words = ["Good", "bad", "film", "not", "a", "plot,", "very", "slow!"]
    texts = np.array([" ".join(random.choice(words + ["unseen"] * (i >= TRAINING), random.integers(1, 9))) for i in range(ROWS)])
    for name, vectorizer in ("counts", CountVectorizer()), ("tf-idf", TfidfVectorizer(ngram_range=(1, 3))):
        pipeline = make_pipeline(vectorizer, linear_model.LogisticRegression()).fit(texts[:TRAINING], named[:TRAINING])
        model = to_onnx(pipeline, texts[:1], options={type(vectorizer): {"locale": "C"}})  # the default one is seldom installed
        yield f"texts-{name}", model, {"X": texts[TRAINING:].astype(object)}


def boosted() -> Iterator[Case]:
    types = [("X", FloatTensorType([None, FEATURES]))]
    coded = holed.copy()
    coded[:, 5] = np.where(np.arange(ROWS) < TRAINING, (four * 3 + random.integers(0, 5, ROWS)) % 11, random.integers(0, 14, ROWS))
    light: dict[str, Any] = {"n_estimators": 15, "min_child_samples": 5, "verbose": -1}
    for name, y in ("two", two), ("four", four), ("amounts", amount):
        estimator = (xgboost.XGBRegressor if y is amount else xgboost.XGBClassifier)(n_estimators=15, n_jobs=1)
        estimator.fit(holed[:TRAINING], y[:TRAINING])
        yield f"xgboost-{name}", onnxmltools.convert_xgboost(estimator, initial_types=types), {"X": holed[TRAINING:]}
        for kind, x, categories in ("", holed, "auto"), ("-categories", coded, [5]):
            estimator = (lightgbm.LGBMRegressor if y is amount else lightgbm.LGBMClassifier)(**light, n_jobs=1, min_data_per_group=5)
            estimator.fit(x[:TRAINING], y[:TRAINING], categorical_feature=categories)
            yield f"lightgbm-{name}{kind}", onnxmltools.convert_lightgbm(estimator, initial_types=types), {"X": x[TRAINING:]}


def save(folder: Path, model: onnx.ModelProto, feed: dict[str, NDArray[Any]]) -> None:
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    (folder / "data.json").write_text(json.dumps({"rtol": 1e-5, "atol": 1e-5}))
    zipped = [attribute for node in model.graph.node if node.op_type == "ZipMap" for attribute in node.attribute]
    classes = [label for attribute in zipped for label in (*attribute.ints, *map(bytes.decode, attribute.strings))]
    outputs = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"]).run(None, feed)
    outputs = [np.array([[row[label] for label in classes] for row in out], np.float32) if isinstance(out, list) else out for out in outputs]
    for kind, arrays in ("input", [feed[port.name] for port in model.graph.input]), ("output", outputs):
        for i, array in enumerate(arrays):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{kind}_{i}.pb")


def main(folder: str) -> None:
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(3)
    for cases in on_numbers(), on_columns(), on_texts(), boosted():
        for name, model, feed in cases:
            save(Path(folder, name), model, feed)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
