"""Labels from a model for the rows of a table, or for the documents, passages or pages of a collection."""

from arno.tasks.annotation.annotation_outcome import conclude, follow
from arno.tasks.annotation.annotation_plan import plan
from arno.tasks.annotation.collecting import collect
from arno.tasks.annotation.gathering import gather
from arno.tasks.annotation.labelling import label
from arno.tasks.annotation.request import AnnotationRequest

__all__ = ["AnnotationRequest", "collect", "conclude", "follow", "gather", "label", "plan"]
