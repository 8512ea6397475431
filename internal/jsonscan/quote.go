package jsonscan

import "unicode/utf8"

// AppendString writes a JSON string with no allocation of its own. Control characters
// are escaped, also those that only a terminal minds, and bytes that are not UTF-8 become U+FFFD.
func AppendString(text []byte, value string) []byte {
	const hex = "0123456789abcdef"
	text = append(text, '"')
	for _, r := range value {
		switch {
		case r == '"' || r == '\\':
			text = append(text, '\\', byte(r))
		case r == '\n':
			text = append(text, `\n`...)
		case r < ' ' || r >= 0x7f && r < 0xa0:
			text = append(text, '\\', 'u', '0', '0', hex[r>>4], hex[r&15])
		default:
			text = utf8.AppendRune(text, r)
		}
	}
	return append(text, '"')
}
