"""Runs in Caffe's Python. For each line that it reads, it trains that many steps."""

import sys

import caffe

solver = caffe.SGDSolver(sys.argv[1])
for line in sys.stdin:
    solver.step(int(line))
    print("done", flush=True)
