package codegen

import (
	"maps"
	"slices"

	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/ir"
)

// maxRefusedProducts is the number of refused products from which cuBLASLt is given up whole.
const maxRefusedProducts = 256

// refusals are what NVIDIA's libraries would not do, so that plans go without it. A target's never change.
type refusals struct {
	families []string
	products map[driver.Product]bool
}

// WithoutFamily returns a target that leaves a family's problems to the next ones. The name is a Code's Family.
func (t *Target) WithoutFamily(name string) *Target {
	if slices.Contains(t.refused.families, name) {
		return t
	}
	without := *t
	without.refused.families = append(slices.Clip(t.refused.families), name)
	return &without
}

// WithoutProducts returns a target that runs these products on its own kernels.
func (t *Target) WithoutProducts(products ...driver.Product) *Target {
	if len(t.refused.products) >= maxRefusedProducts {
		return t.WithoutFamily("cublaslt")
	}
	without := *t
	without.refused.products = map[driver.Product]bool{}
	maps.Copy(without.refused.products, t.refused.products)
	for _, p := range products {
		without.refused.products[sizesOf(p)] = true
	}
	return &without
}

// WithCompiler returns a target whose kernels a version of NVRTC, such as 12010, can compile.
func (t *Target) WithCompiler(version int) *Target {
	limited := *t
	limited.arch.compiler = version
	return &limited
}

// sizesOf leaves out of a product what depends on its neighbours in a plan.
func sizesOf(p driver.Product) driver.Product {
	return driver.Product{DType: p.DType, Batch: p.Batch, M: p.M, N: p.N, K: p.K}
}

// isOptional reports whether later families take the problems that f leaves.
func (t *Target) isOptional(f *family) bool {
	at := slices.IndexFunc(t.families, func(other family) bool { return other.name == f.name })
	return slices.ContainsFunc(t.families[at+1:], func(later family) bool {
		return slices.ContainsFunc(f.ops, func(op ir.Op) bool { return slices.Contains(later.ops, op) })
	})
}

// markFamily notes in a family's kernels that a plan can go without them.
func (t *Target) markFamily(f *family, l lowered) {
	for _, launch := range l.launches {
		if code, ok := launch.Impl.(*Code); ok && t.isOptional(f) {
			code.Family = f.name
		}
	}
}
