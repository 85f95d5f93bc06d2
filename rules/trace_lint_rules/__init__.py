pack=None
