"""A user of the Python API: scores the frames in a file as they come, and prints its counters.

Beside those, `cpu` is the seconds that the calls took, without reading the file.

python -m benchmarks.library FRAMES HOME...
"""

import pickle
import sys
import time

import msgspec

import rhowatch

if __name__ == "__main__":
    detector = rhowatch.Detector(home=sys.argv[2:])
    cpu = 0.0
    with open(sys.argv[1], "rb") as file:
        while file.peek():
            frame, began = pickle.load(file), time.process_time()
            detector.process(frame)
            cpu += time.process_time() - began
    print(msgspec.json.encode(msgspec.to_builtins(detector.status().counters) | {"cpu": cpu}).decode())
