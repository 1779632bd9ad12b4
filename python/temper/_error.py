class Error(Exception):
    """The one exception that Temper raises for a fault in a model, an engine, an input or a device.

    `code` is one of invalid_model, unsupported, invalid_argument, damaged_engine, missing_plugin, out_of_memory,
    device, file, cancelled and internal.
    """

    __module__ = "temper"

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code
