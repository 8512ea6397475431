import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["web/static/uplot", "web/static/js-yaml", "api/typescript/build", "api/typescript/schema.ts"] },
  js.configs.recommended,
  ...typescript.configs.strict.map((config) => ({ ...config, files: ["api/typescript/*.ts"] })),
  {
    files: ["api/typescript/*.ts"],
    // The generated types must serve without casts.
    rules: { "@typescript-eslint/consistent-type-assertions": ["error", { assertionStyle: "never" }] },
  },
  {
    files: ["web/**/*.js"],
    languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } },
    rules: {
      eqeqeq: "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: "Build elements with h, so that text stays text." })),
      ],
    },
  },
];
