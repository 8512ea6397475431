package onnx

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var textLowerings = map[string]lowering{
	"RegexFullMatch":   lowerRegexFullMatch,
	"StringConcat":     lowerStringConcat,
	"StringNormalizer": lowerStringNormalizer,
	"StringSplit":      lowerStringSplit,
	"TfIdfVectorizer":  lowerTfIdfVectorizer,
}

var tokenizerLowerings = map[string]lowering{"Tokenizer": lowerTokenizer}

var mlLowerings = map[string]lowering{
	"ArrayFeatureExtractor":  lowerArrayFeatureExtractor,
	"Binarizer":              lowerBinarizer,
	"CastMap":                lowerCastMap,
	"CategoryMapper":         lowerMapping,
	"DictVectorizer":         lowerIdentity, // a map is its tensor already
	"FeatureVectorizer":      lowerFeatureVectorizer,
	"Imputer":                lowerImputer,
	"LabelEncoder":           lowerMapping,
	"LinearClassifier":       lowerLinearClassifier,
	"LinearRegressor":        lowerLinearRegressor,
	"Normalizer":             lowerNormalizer,
	"OneHotEncoder":          lowerOneHotEncoder,
	"SVMClassifier":          lowerSVMClassifier,
	"SVMRegressor":           lowerSVMRegressor,
	"Scaler":                 lowerScaler,
	"TreeEnsemble":           lowerTreeEnsemble,
	"TreeEnsembleClassifier": lowerTreeClassifier,
	"TreeEnsembleRegressor":  lowerTreeRegressor,
	"ZipMap":                 lowerZipMap,
}

// standAlone are those of the operators above that also work outside a model. The others are made for one, or take strings.
var standAlone = []string{"ArrayFeatureExtractor", "Binarizer", "LinearRegressor", "Normalizer", "Scaler", "TfIdfVectorizer"}

func lowerZipMap(b *ir.Builder, n *call) *ir.Value { return asRows(b, n.in(0)) }

func lowerCastMap(b *ir.Builder, n *call) *ir.Value {
	if n.choice("cast_to", "TO_FLOAT", "TO_INT64") == "TO_INT64" {
		return b.Cast(n.in(0), tensor.Int64)
	}
	return b.Cast(n.in(0), tensor.Float32)
}

// asRows makes a vector a matrix of one row.
func asRows(b *ir.Builder, x *ir.Value) *ir.Value {
	if x.Rank() == 1 {
		return b.Unsqueeze(x, 0)
	}
	return x
}

func lowerArrayFeatureExtractor(b *ir.Builder, n *call) *ir.Value {
	return b.Gather(asRows(b, n.in(0)), flat(b, n.in(1)), -1)
}

func lowerBinarizer(b *ir.Builder, n *call) *ir.Value {
	x := asFloat(b, n.in(0))
	return b.Cast(b.Less(like(b, x, n.float("threshold", 0)), x), n.in(0).DType)
}

func lowerNormalizer(b *ir.Builder, n *call) *ir.Value {
	x, last := b.Cast(n.ranked(0, 1, 2), tensor.Float32), []int{-1}
	norms := map[string]reducer{"MAX": combining(ir.Largest), "L1": l1Norm, "L2": l2Norm}
	return divideUnlessZero(b, x, norms[n.choice("norm", "MAX", "L1", "L2")](b, x, last, true))
}

func lowerScaler(b *ir.Builder, n *call) *ir.Value {
	n.require("offset", "scale")
	return b.Mul(b.Sub(b.Cast(n.in(0), tensor.Float32), floatVector(b, n.floats("offset"))), floatVector(b, n.floats("scale")))
}
