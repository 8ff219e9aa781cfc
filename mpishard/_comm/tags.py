"""The tags of messages on a mesh's private communicators."""

NOTICE_TAG = 1
ROLL_CALL_TAG = 2
GROUP_TAG = 3
CHECK_TAG = 4
FIRST_DATA_TAG = 5  # the rest, up to MPI_TAG_UB, carry the stamps of steps
