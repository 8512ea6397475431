package text

import (
	"bytes"
	"slices"
	"strings"
)

const none = -1

// trie finds the keys that a text starts with. A node's children lie side by side, and node 0 is the root.
type trie struct {
	nodes  []trieNode
	labels []byte     // the byte that leads to each node
	roots  [256]int32 // the root's children, or 0
}

type trieNode struct{ children, end, value int32 }

type trieKey struct {
	text  string
	value int32
}

// newTrie sorts the keys. Of equal ones the greatest value counts.
func newTrie(keys []trieKey) *trie {
	slices.SortFunc(keys, func(a, b trieKey) int { return strings.Compare(a.text, b.text) })
	t := &trie{labels: []byte{0}}
	type subtree struct{ start, end, depth int32 }
	for queue := []subtree{{0, int32(len(keys)), 0}}; len(queue) > 0; queue = queue[1:] {
		at, end, depth := queue[0].start, queue[0].end, queue[0].depth
		node := trieNode{children: int32(len(t.labels)), value: none}
		for ; at < end && len(keys[at].text) == int(depth); at++ {
			node.value = max(node.value, keys[at].value)
		}
		for at < end {
			start, label := at, keys[at].text[depth]
			for at < end && keys[at].text[depth] == label {
				at++
			}
			if depth == 0 {
				t.roots[label] = int32(len(t.labels))
			}
			t.labels = append(t.labels, label)
			queue = append(queue, subtree{start, at, depth + 1})
		}
		node.end = int32(len(t.labels))
		t.nodes = append(t.nodes, node)
	}
	return t
}

// prefixes yields the length and value of each key that text starts with, the shortest first.
func (t *trie) prefixes(text []byte, yield func(length int, value int32)) {
	for at, length := t.roots[text[0]], 1; at != 0; length++ {
		node := t.nodes[at]
		if node.value != none {
			yield(length, node.value)
		}
		if length == len(text) {
			return
		}
		child := bytes.IndexByte(t.labels[node.children:node.end], text[length])
		if child < 0 {
			return
		}
		at = node.children + int32(child)
	}
}
