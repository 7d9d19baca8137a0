"""The same as `ooboost predict`."""

from ooboost.cli import predict

if __name__ == "__main__":
    predict()
