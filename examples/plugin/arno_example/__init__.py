"""An example of a package that extends Arno. This file imports nothing, so each module loads only when used."""
