// A stand-in for cuBLASLt, in float16 and float32. It computes on the stream of the fake driver beside it.
#include <cstdint>
#include <cstring>
#include <functional>

#include "beside.h"

struct Product { int transposed[2]; int epilogue; const char *bias; };
struct Layout { int type; int64_t rows, columns, leading; int batch; int64_t stride; };

static float get(const char *p, int type, int64_t i) { return type == 2 ? float(((const _Float16 *)p)[i]) : ((const float *)p)[i]; }

#define CALL if (int status = fake_enter(__func__)) return status

extern "C" {
size_t cublasLtGetVersion() { return 130000; }
const char *cublasLtGetStatusName(int) { return "CUBLAS_STATUS_SCRIPTED"; }
int cublasLtCreate(void **handle) { CALL; return *handle = handle, 0; }
int cublasLtDestroy() { return 0; }
int cublasLtMatmulDescCreate(Product **p) { CALL; return *p = new Product{}, 0; }
int cublasLtMatmulDescDestroy(Product *p) { return delete p, 0; }
int cublasLtMatmulDescSetAttribute(Product *p, int attribute, const void *value, size_t size) {
  CALL;
  return memcpy(attribute == 8 ? (void *)&p->bias : attribute == 7 ? &p->epilogue : &p->transposed[attribute - 3], value, size), 0;
}
int cublasLtMatrixLayoutCreate(Layout **l, int type, int64_t rows, int64_t columns, int64_t leading) {
  CALL;
  return *l = new Layout{type, rows, columns, leading, 1, 0}, 0;
}
int cublasLtMatrixLayoutDestroy(Layout *l) { return delete l, 0; }
int cublasLtMatrixLayoutSetAttribute(Layout *l, int attribute, const void *value, size_t size) {
  CALL;
  return memcpy(attribute == 5 ? (void *)&l->batch : &l->stride, value, size), 0;
}
int cublasLtMatmulPreferenceCreate(void **preference) { CALL; return *preference = preference, 0; }
int cublasLtMatmulPreferenceSetAttribute() { CALL; return 0; }
int cublasLtMatmulPreferenceDestroy() { return 0; }
int cublasLtMatmulAlgoGetHeuristic(void *, Product *, Layout *a, Layout *, Layout *, Layout *, void *, int, void *, int *found) {
  CALL;
  return *found = a->type == 0 || a->type == 2, 0;
}

int cublasLtMatmul(void *, Product *product, void *, const char *a, Layout *aLayout, const char *b, Layout *bLayout, void *,
                   void *, Layout *, char *d, Layout *dLayout, void *, void *, size_t, void *stream) {
  CALL;
  return fake_issue(stream, [=, p = *product, x = *aLayout, y = *bLayout, z = *dLayout] {
    auto at = [](const Layout &l, bool transposed, int n, int64_t i, int64_t j) { return n * l.stride + (transposed ? i * l.leading + j : j * l.leading + i); };
    for (int n = 0; n < z.batch; n++)
      for (int64_t j = 0; j < z.columns; j++)
        for (int64_t i = 0; i < z.rows; i++) {
          float sum = p.epilogue ? get(p.bias, z.type, i) : 0;
          for (int64_t k = 0; k < (p.transposed[0] ? x.rows : x.columns); k++)
            sum += get(a, x.type, at(x, p.transposed[0], n, i, k)) * get(b, y.type, at(y, p.transposed[1], n, k, j));
          if (z.type == 2) ((_Float16 *)d)[at(z, false, n, i, j)] = sum;
          else ((float *)d)[at(z, false, n, i, j)] = sum;
        }
  });
}
}
