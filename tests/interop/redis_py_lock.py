"""Drive redis-py's own Lock: one command a line on stdin, one answer a line on stdout."""

import sys

import redis


def main(port: int, name: str) -> None:
    """Answer `acquire` with whether it succeeded, and `release` with True."""
    lock = redis.Redis(host="127.0.0.1", port=port).lock(name, timeout=600)
    for line in sys.stdin:
        if line.strip() == "acquire":
            print(lock.acquire(blocking=False), flush=True)
        else:
            lock.release()
            print(True, flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
