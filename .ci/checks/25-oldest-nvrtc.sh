# The oldest NVRTC that tensord supports compiles one kernel of each file, and a sample of the rest.
. .ci/lib.sh
oldest=$(conda_env cuda-nvrtc=12.0)
TENSORD_CUDA_PATH=$oldest/lib go test -count 1 -run 'TestKernelsCompile/sm_90|TestCompileErrors' ./cuda/gpu
