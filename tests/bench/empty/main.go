// Command empty does nothing. Its time is the floor under any plugin written in Go.
package main

func main() {}
