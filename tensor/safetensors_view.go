package tensor

import "bytes"

// ViewSafetensors returns the tensors of a whole safetensors file by their keys. They share
// the file's memory, and may start at any address. A dtype that tensord lacks is zero.
func ViewSafetensors(data []byte) (map[string]Tensor, error) {
	source := bytes.NewReader(data)
	file, err := readSafetensorsHeader(source, &ReadOptions{Size: int64(len(data))})
	if err != nil {
		return nil, err
	}
	data = data[len(data)-source.Len():]
	if int64(len(data)) != file.size {
		return nil, wrongSize(int64(len(data)), file.size)
	}
	tensors := make(map[string]Tensor, len(file.entries))
	for _, e := range file.entries {
		tensors[e.name] = Tensor{DType: e.dtype(), Shape: e.shape, Data: data[e.begin:e.end:e.end]}
	}
	return tensors, nil
}
