package cli

import (
	"fmt"
	"slices"
	"strings"
)

const (
	screenWidth = 100
	gap         = "  "
)

// A column that has a min gives up width, down to that, to make the table fit.
// Its cells are then cut short in the middle, or wrapped if it is the last.
type column struct {
	title string
	min   int
	right bool // aligned so, as numbers are
}

type cell struct {
	text   string
	colour colour
}

// A table prints its rows in columns that fit the screen.
type table struct {
	columns []column
	rows    [][]cell
}

func newTable(columns ...column) *table {
	titles := make([]cell, len(columns))
	for i, c := range columns {
		titles[i].text = c.title
	}
	return &table{columns, [][]cell{titles}}
}

func (tab *table) add(cells ...cell) {
	for i := range cells {
		cells[i].text = escape(cells[i].text)
	}
	tab.rows = append(tab.rows, cells)
}

// widths takes from whichever column has the most to spare, until the table fits.
func (tab *table) widths() []int {
	widths := make([]int, len(tab.columns))
	total := len(gap) * (len(widths) - 1)
	for i := range widths {
		for _, row := range tab.rows {
			widths[i] = max(widths[i], min(width(row[i].text), screenWidth))
		}
		total += widths[i]
	}
	for spare := make([]int, len(widths)); total > screenWidth; total-- {
		for i, c := range tab.columns {
			if c.min > 0 {
				spare[i] = widths[i] - c.min
			}
		}
		if slices.Max(spare) <= 0 {
			break
		}
		widths[slices.Index(spare, slices.Max(spare))]--
	}
	return widths
}

func (t *tool) printTable(tab *table) {
	widths := tab.widths()
	last := len(widths) - 1
	for _, row := range tab.rows {
		indent := 0
		for i, c := range row[:last] {
			text := shorten(c.text, widths[i])
			before, after := "", strings.Repeat(" ", widths[i]-width(text))
			if tab.columns[i].right {
				before, after = after, before
			}
			fmt.Fprint(t.out, before, t.paint(c.colour, text), after, gap)
			indent += widths[i] + len(gap)
		}
		lines := wrap(row[last].text, widths[last])
		fmt.Fprintln(t.out, t.paint(row[last].colour, strings.Join(lines, "\n"+strings.Repeat(" ", indent))))
	}
}

// width counts two columns for each character from where the wide ones begin.
// That can pad too little, but never makes a line too long.
func width(text string) (columns int) {
	for _, r := range text {
		if columns++; r >= 0x1100 && (r < 0x1160 || r >= 0x2300) {
			columns++
		}
	}
	return columns
}

// fitting returns how many of the runes, from the first, fit in so many columns.
func fitting(runes []rune, columns int) int {
	for i, r := range runes {
		if columns -= width(string(r)); columns < 0 {
			return i
		}
	}
	return len(runes)
}

// shorten keeps both ends, because pods of one set differ only in their last letters.
func shorten(text string, columns int) string {
	if width(text) <= columns {
		return text
	}
	runes := []rune(text)
	head := string(runes[:fitting(runes, (columns-2)/2)])
	slices.Reverse(runes)
	tail := runes[:fitting(runes, columns-2-width(head))]
	slices.Reverse(tail)
	return head + ".." + string(tail)
}

// wrap breaks text at spaces, and a word that is too long wherever it must.
func wrap(text string, columns int) (lines []string) {
	for runes := []rune(text); ; {
		end := max(fitting(runes, columns), 1)
		if end >= len(runes) {
			return append(lines, string(runes))
		}
		line := string(runes[:end])
		if space := strings.LastIndexByte(line, ' '); space > 0 && runes[end] != ' ' {
			line = line[:space]
		}
		lines = append(lines, line)
		runes = []rune(strings.TrimLeft(string(runes)[len(line):], " "))
	}
}
