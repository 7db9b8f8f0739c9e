"""The lock that keeps two runs out of one folder."""

import errno
from pathlib import Path

import filelock

_NO_FLOCK_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)
_LEASE_SECONDS = 30.0
_LEASES_WATCHED = 1.5  # how long a holder has to show that it is alive
_NO_TIMEOUT = -1


def take_lock(path: Path, wait: bool) -> filelock.BaseFileLock:
    """Lock a file, or raise `filelock.Timeout` if another process holds it. Its holder may take it again.

    The operating system releases the lock however a process ends.
    """
    # The library's own fallback would stay locked for ever after a run on another machine was killed.
    lock = filelock.FileLock(path, is_singleton=True, fallback_to_soft=False)
    try:
        lock.acquire(blocking=wait)
    except OSError as error:
        if error.errno not in _NO_FLOCK_ERRORS:
            raise
        return _take_lease(path.with_name(f"{path.name}-lease"), wait)
    return lock


def _take_lease(path: Path, wait: bool) -> filelock.BaseFileLock:
    """A lock for a file system without `flock`: a lease, which its holder renews for as long as it lives.

    A holder that died on this machine is replaced at once. Any other is watched for longer than a lease lasts.
    """
    lease = filelock.SoftFileLease(path, lease_duration=_LEASE_SECONDS, is_singleton=True)
    if lease.is_locked and lease.compromise:
        raise filelock.Timeout(str(path))  # this process was suspended, and another took its place
    lease.acquire(timeout=_NO_TIMEOUT if wait else _LEASES_WATCHED * _LEASE_SECONDS)
    return lease
