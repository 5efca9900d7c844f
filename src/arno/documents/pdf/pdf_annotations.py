"""What has been written on a PDF's page: the values of its form, and comments."""

import ctypes
from collections.abc import Callable
from typing import Any


def read(page: Any) -> list[str]:
    """Return a paragraph for each filled field and each comment on the page.

    The document's forms must have been initialised before the page was loaded.
    """
    import pypdfium2.raw as raw

    unwritten = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)  # a pop-up repeats its comment
    found = []
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        if not (annotation := raw.FPDFPage_GetAnnot(page, index)):
            continue
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if kind not in unwritten and not raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN:
            if kind == raw.FPDF_ANNOT_WIDGET:
                found.append(_field(page.formenv, annotation))
            else:
                found.append(_string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"))
        raw.FPDFPage_CloseAnnot(annotation)
    return list(dict.fromkeys(filter(None, found)))


def _field(form: Any, widget: Any) -> str:
    """Return a field's value, after its label if it has one. A password or an unticked box gives an empty string."""
    import pypdfium2.raw as raw

    if not form:  # as when pages were copied out of a form
        typed = _string(raw.FPDFAnnot_GetStringValue, widget, b"FT") in ("Tx", "Ch")
        flags = ctypes.c_float()
        raw.FPDFAnnot_GetNumberValue(widget, b"Ff", flags)
        secret = int(flags.value) & raw.FPDF_FORMFLAG_TEXT_PASSWORD
        return _string(raw.FPDFAnnot_GetStringValue, widget, b"V") if typed and not secret else ""
    kind = raw.FPDFAnnot_GetFormFieldType(form, widget)
    label = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, widget)
    value = _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)
    if kind in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):  # whose values may be codes
        options = range(raw.FPDFAnnot_GetOptionCount(form, widget))
        chosen = (at for at in options if raw.FPDFAnnot_IsOptionSelected(form, widget, at))
        value = ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, widget, at) for at in chosen) or value
    elif kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        if not raw.FPDFAnnot_IsChecked(form, widget):
            return ""
        label = label or _string(raw.FPDFAnnot_GetFormFieldName, form, widget)
    elif (
        kind != raw.FPDF_FORMFIELD_TEXTFIELD
        or raw.FPDFAnnot_GetFormFieldFlags(form, widget) & raw.FPDF_FORMFLAG_TEXT_PASSWORD
    ):
        return ""
    return f"{label.rstrip(':')}: {value}" if label and value else value


def _string(function: Callable[..., int], *arguments: Any) -> str:
    """Return the string that a PDFium function gives: one call asks for the size, and a second fills a buffer."""
    size = function(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    function(*arguments, buffer, size)
    return " ".join(bytes(buffer).decode("utf-16-le", "replace").replace("\0", "").split())
