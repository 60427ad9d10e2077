class DataError(ValueError):
    """Images, arrays or labels cannot be used. The message names the file and the next step."""


class UnreadableImageError(DataError):
    """One image cannot be decoded. A folder goes on without it."""
