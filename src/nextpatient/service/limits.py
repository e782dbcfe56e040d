"""What a client may ask of the service, and the refusal that it gets beyond that."""

BODY_BYTES = 32 * 2**20  # Also once unzipped.
SMALL_BODY_BYTES = 2**16  # These are taken however many large ones are in hand.
BYTES_IN_HAND = 8 * BODY_BYTES
ROWS = 100_000
CELLS = 50 * ROWS
ARROW_PIECES = 20_000  # Batches times columns.
NESTING = 100
HEADER_BYTES = 2**16
PAGE_ROWS = 10_000

HTTP_CONNECTIONS = 256
MLLP_CONNECTIONS = 64
LISTENERS = 64
EVENT_BYTES = 2**22  # How far a listener may fall behind.

IDLE_SECONDS = 30.0  # For the head of the next HTTP request.
SLOW_SECONDS = 60.0  # To send a body or a frame, or to make room for more of an answer.
STOP_SECONDS = 10

QUIET_SECONDS = 3600.0  # No stream counts as quiet sooner.
NOTIFY_SECONDS = 1.0  # Between looks for new alarms.
RETRY_SECONDS = 1800.0  # The longest wait before a failed notification is tried again.
NOTIFY_TRIES = 40  # These take about 15 hours.


class RefusedError(Exception):
    """A request that is not carried out, with its HTTP status and a sentence on the remedy."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def too_large(what: str) -> RefusedError:
    """The refusal of a body that has more than `what`."""
    return RefusedError(413, f"the body has more than the limit of {what}: send it in parts")
