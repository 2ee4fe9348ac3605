from interface_helpers import shop

__all__ = ["shop"]
