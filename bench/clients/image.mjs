// The TypeScript client's part of measure.py. Its arguments are "node" or "client", the URL, the model's input and a count of requests.
const [module, url, port, requests] = process.argv.slice(2);
const { connect } = await import(`../../api/typescript/build/${module}.js`);
const client = connect(url);
const data = Float32Array.from({ length: 3 * 256 * 320 }, (_, i) => i % 251);

const seconds = [];
let answer;
while (seconds.length < Number(requests)) {
  const start = performance.now();
  answer = await client.infer("m", { [port]: { dtype: "float32", shape: [1, 3, 256, 320], data } });
  seconds.push((performance.now() - start) / 1000);
}
const sum = Object.values(answer.outputs).flatMap((output) => [...output.data]).reduce((a, b) => a + b);
console.log(JSON.stringify({ seconds, sum }));
