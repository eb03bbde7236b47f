class DraftSizes:
    def __init__(self, teacher, drafter, fixed):
        self.fixed = fixed

    def for_batch(self, rows):
        n = self.fixed if self.fixed is not None else (7 if rows == 1 else 0)
        return (lambda rows: n) if n else None

    def observe(self, size, done):
        pass
