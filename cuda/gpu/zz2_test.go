package gpu_test
import ("testing";"os";"time";"syscall";"github.com/tensord/tensord/cuda/gpu"
"github.com/tensord/tensord/cuda/internal/codegen"
"github.com/tensord/tensord/internal/onnx"
"github.com/tensord/tensord/internal/onnx/onnxtest"
"github.com/tensord/tensord/internal/ir"
"github.com/tensord/tensord/internal/compile"
"github.com/tensord/tensord/internal/backend"
"github.com/tensord/tensord/tensor")
func cpuTime() time.Duration { var r syscall.Rusage; syscall.Getrusage(0,&r); return time.Duration(r.Utime.Nano()+r.Stime.Nano()) }
func TestYY(t *testing.T){
 data,_:=os.ReadFile("/work/zoo/bert.onnx"); root,_:=os.OpenRoot("/work/zoo"); _=root
 ext,_:=os.ReadFile("/work/zoo/bert.onnx.data"); m,err:=onnx.Parse(data,onnx.Options{Files:map[string][]byte{"bert.onnx.data":ext}}); if err!=nil{t.Fatal(err)}
 target,_:=gpu.TargetFor(90); known:=map[string]bool{}
 shapes:=[][2]int{{1,128}}
 for l:=1;l<=512;l+=max(1,l/9){shapes=append(shapes,[2]int{1,l})}
 for _,b:=range []int{2,8,32}{for _,l:=range []int{5,16,33,64,100,128,255,512}{shapes=append(shapes,[2]int{b,l})}}
 s0:=cpuTime()
 for _,s:=range shapes{
  g,err:=ir.Build(func(b *ir.Builder)[]*ir.Value{ return onnxtest.Trace(m)(b,[]*ir.Value{b.Input(tensor.Int64,s[:]),b.Input(tensor.Int64,s[:])})}); if err!=nil{t.Fatal(err)}
  p,err:=compile.Compile(g,target,compile.Options{Precision:backend.FP16}); if err!=nil{t.Fatal(err)}
  var fresh []string
  for _,task:=range p.Tasks{ if task==nil{continue}; k,ok:=task.Launch.Impl.(*codegen.Kernel); if !ok{fresh=append(fresh,"blas");continue}
   if !known[k.Generated]{known[k.Generated]=true; fresh=append(fresh,task.Launch.Name); if k.Siblings!=nil{for _,l:=range k.Siblings(){known[l.Impl.(*codegen.Kernel).Generated]=true}}}}
  if fresh!=nil{t.Log(s,fresh)}
 }
 t.Log((cpuTime()-s0)/time.Duration(len(shapes)),len(known))
}
