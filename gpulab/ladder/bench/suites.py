"""Fixed lists of shapes, on which a method is judged as a whole."""

SUITES: dict[str, dict[tuple[int, ...], str]] = {
    "everyday": {
        (256, 256, 256): "small",
        (512, 512, 512): "small",
        (640, 320, 480): "small",
        (1000, 1000, 1000): "medium",
        (1536, 1536, 1536): "medium",
        (3000, 2000, 1000): "medium",
        (333, 555, 777): "odd",
        (1001, 999, 1003): "odd",
        (16384, 128, 512): "tall",
        (4096, 64, 4096): "tall",
        (128, 4096, 4096): "wide",
        (16, 4096, 4096): "wide",
        (256, 256, 16384): "long K",
        (64, 64, 65536): "long K",
        (4096, 4096, 128): "short K",
        # The layers of transformers with 768 and 4,096 features.
        (2048, 2304, 768): "attention's input",
        (2048, 768, 768): "attention's output",
        (2048, 3072, 768): "feed-forward, up",
        (2304, 768, 3072): "feed-forward, down",
        (512, 11008, 4096): "feed-forward, up",
    }
}
SUITE_METHODS = ("auto", "split")
