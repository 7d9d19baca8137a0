"""The same as `ooboost train`."""

from ooboost.cli import train

if __name__ == "__main__":
    train()
