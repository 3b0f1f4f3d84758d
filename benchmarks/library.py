"""A user of the Python API: scores the frames in a file as they come, and prints its counters.

python -m benchmarks.library FRAMES HOME...
"""

import pickle
import sys

import msgspec

import rhowatch

if __name__ == "__main__":
    detector = rhowatch.Detector(home=sys.argv[2:])
    with open(sys.argv[1], "rb") as file:
        while file.peek():
            detector.process(pickle.load(file))
    print(msgspec.json.encode(detector.status().counters).decode())
