package netconf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
)

const byteOrderMark = "\ufeff"

func newError(code uint, format string, args ...any) error {
	return types.NewError(code, fmt.Sprintf(format, args...), "")
}

func invalid(format string, args ...any) error {
	return newError(types.ErrInvalidNetworkConfig, format, args...)
}

// Clip keeps an error readable whatever the size of the value in it.
func Clip(value string) string {
	const most = 300
	if len(value) > most {
		return value[:most] + "..."
	}
	return value
}

// Quote spells a user's value in an error.
func Quote(value string) string { return strconv.Quote(Clip(value)) }

// decodeList decodes a JSON array, unless it has more than limit items.
func decodeList[T any](key string, raw json.RawMessage, limit int) ([]T, error) {
	if raw == nil {
		return nil, nil
	}
	if countItems(raw) > limit {
		return nil, invalid("%s has more entries than the limit of %d", key, limit)
	}
	var items []T
	if err := json.Unmarshal(raw, &items); err != nil {
		return nil, wrongType(key, raw, err)
	}
	return items, nil
}

// countItems counts the entries of a valid JSON array, and of the arrays in
// it, without the memory that decoding them would take.
func countItems(raw []byte) int {
	count, objects, inString := 1, 0, false
	for i := 0; i < len(raw); i++ {
		switch c := raw[i]; {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{':
			objects++
		case c == '}':
			objects--
		case c == ',' && objects == 0:
			count++
		}
	}
	return count
}

// wrongType adds the key and the value to an error from decoding data.
func wrongType(key string, data []byte, err error) error {
	var wrong *json.UnmarshalTypeError
	if !errors.As(err, &wrong) {
		return newError(types.ErrDecodingFailure, "%v (%s)", err, key)
	}
	key = strings.Trim(key+"."+strings.NewReplacer("rangeKeys.", "", "ruleKeys.", "").Replace(wrong.Field), ".")
	value := "an " + wrong.Value
	if kind, _, _ := strings.Cut(wrong.Value, " "); kind != "array" && kind != "object" {
		value = Clip(scalarEndingAt(data[:min(int(wrong.Offset), len(data))], kind))
	}
	return newError(types.ErrDecodingFailure, "json: cannot unmarshal %s into %s, which is %s", Clip(wrong.Value), key, value)
}

func scalarEndingAt(data []byte, kind string) string {
	if kind == "string" && len(data) > 0 {
		return string(data[max(0, bytes.LastIndexByte(data[:len(data)-1], '"')):])
	}
	return string(data[bytes.LastIndexAny(data, ":[, \t\r\n")+1:])
}
