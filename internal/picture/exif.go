package picture

import (
	"bytes"
	"encoding/binary"
)

// orientation says how a file's pixels are made upright: its own axes are mirrored, and then swapped.
type orientation struct{ mirrorX, mirrorY, transposed bool }

// orientations go by the value of EXIF's tag.
var orientations = map[uint16]orientation{
	2: {mirrorX: true},
	3: {mirrorX: true, mirrorY: true},
	4: {mirrorY: true},
	5: {transposed: true},
	6: {mirrorY: true, transposed: true},
	7: {mirrorX: true, mirrorY: true, transposed: true},
	8: {mirrorX: true, transposed: true},
}

var exifMark = []byte("Exif\x00\x00")

// readOrientation finds the tag in the first directory of EXIF data. Damaged data means upright, as it does to viewers.
func readOrientation(exif []byte) orientation {
	const tag, entryBytes = 0x0112, 12
	exif = bytes.TrimPrefix(exif, exifMark)
	if len(exif) < 8 {
		return orientation{}
	}
	var order binary.ByteOrder = binary.LittleEndian
	if exif[0] == 'M' {
		order = binary.BigEndian
	}
	directory := exif[min(uint64(order.Uint32(exif[4:])), uint64(len(exif)-2)):]
	entries := directory[2:]
	for range min(int(order.Uint16(directory)), len(entries)/entryBytes) {
		if order.Uint16(entries) == tag {
			return orientations[order.Uint16(entries[8:])]
		}
		entries = entries[entryBytes:]
	}
	return orientation{}
}

// cut splits data after n bytes, or at its end.
func cut(data []byte, n uint64) (head, rest []byte) {
	n = min(n, uint64(len(data)))
	return data[:n], data[n:]
}

func jpegEXIF(file []byte) []byte {
	const app1, startOfScan = 0xe1, 0xda
	for rest := file[2:]; len(rest) >= 4 && rest[0] == 0xff && rest[1] != startOfScan; {
		if rest[1] == 0xff { // filling
			rest = rest[1:]
			continue
		}
		segment, after := cut(rest[4:], uint64(max(binary.BigEndian.Uint16(rest[2:]), 2)-2))
		if rest[1] == app1 && bytes.HasPrefix(segment, exifMark) {
			return segment
		}
		rest = after
	}
	return nil
}

func pngEXIF(file []byte) []byte {
	for rest := file[8:]; len(rest) >= 8; {
		chunk, after := cut(rest[8:], uint64(binary.BigEndian.Uint32(rest)))
		if string(rest[4:8]) == "eXIf" {
			return chunk
		}
		_, rest = cut(after, 4) // the checksum
	}
	return nil
}

func webpEXIF(file []byte) []byte {
	for rest := file[12:]; len(rest) >= 8; {
		chunk, after := cut(rest[8:], uint64(binary.LittleEndian.Uint32(rest[4:])))
		if string(rest[:4]) == "EXIF" {
			return chunk
		}
		_, rest = cut(after, uint64(len(chunk)%2))
	}
	return nil
}
