"""Configuration as tests write it: options by section."""


def merged(*layers):
    """Sections of options, of which later layers override earlier ones."""
    sections = {}
    for layer in layers:
        for section, options in layer.items():
            sections.setdefault(section, {}).update(options)
    return sections
