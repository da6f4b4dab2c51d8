//go:build !unix

package main

import "os"

func pauseSignals() (pause, resume os.Signal) { return nil, nil }
