// Runs to start from. Each works on an empty server.

/** @type {Record<string, Schema<"RunRequest">>} */
export const examples = {
  "A fused chain": {
    inputs: { a: [[1, -2, 3], [4, 5, -6]], b: [0.5, 1, 2] },
    steps: [
      { op: "mul", inputs: ["a", "b"], outputs: ["scaled"] },
      { op: "add", inputs: ["scaled", 1], outputs: ["shifted"] },
      { op: "relu", inputs: ["shifted"], outputs: ["active"] },
      { op: "sum", inputs: ["active"], attrs: { axis: 1 }, outputs: ["total"] },
    ],
  },
  "Nearest neighbours": {
    steps: [
      { op: "randn", attrs: { shape: [10000, 64], seed: 1 }, outputs: ["rows"] },
      { op: "normalize", inputs: ["rows"], outputs: ["docs"] },
      { op: "gather", inputs: ["docs", 42], outputs: ["query"] },
      { op: "matmul", inputs: ["docs", "query"], outputs: ["scores"] },
      { op: "topk", inputs: ["scores"], attrs: { k: 5 }, outputs: ["score", "row"] },
    ],
  },
  "Branches on several streams": {
    steps: [
      { op: "randn", attrs: { shape: [256, 512], seed: 1 }, outputs: ["a"] },
      { op: "randn", attrs: { shape: [512, 256], seed: 2 }, outputs: ["b"] },
      { op: "matmul", inputs: ["a", "b"], outputs: ["product"] },
      { op: "sort", inputs: ["a"], outputs: ["sorted"] },
      { op: "mean", inputs: ["sorted"], attrs: { axis: 1 }, outputs: ["mean"] },
      { op: "softmax", inputs: ["b"], outputs: ["shares"] },
      { op: "max", inputs: ["shares"], attrs: { axis: 0 }, outputs: ["most"] },
      { op: "mul", inputs: ["product", "most"], outputs: ["scaled"] },
      { op: "add", inputs: ["scaled", "mean"], outputs: ["joined"] },
    ],
  },
  "Keep a result on the device": {
    steps: [
      { op: "arange", attrs: { stop: 64 }, outputs: ["i"] },
      { op: "div", inputs: ["i", 5], outputs: ["angle"] },
      { op: "sin", inputs: ["angle"], outputs: ["wave"] },
      { op: "einsum", inputs: ["wave", "wave"], attrs: { equation: "i,j->ij" }, outputs: ["example.waves"] },
    ],
    store: ["example.waves"],
    ttl: "10m",
  },
};

/** @param {Schema<"Operator">} op @returns {Schema<"RunRequest">} */
export const operatorExample = ({ name, example }) => ({ steps: [{ op: name, inputs: example?.inputs, attrs: example?.attrs }] });
