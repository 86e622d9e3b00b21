"""Builds the indexes, beside whatever indexes an operator has made."""

import re
from collections.abc import Mapping, Sequence

from pymongo import IndexModel
from pymongo.collection import Collection
from pymongo.errors import OperationFailure

from .errors import StoreRefuses, translated
from .layout import INDEXES, Doc

#: CannotCreateIndex, IndexOptionsConflict, IndexKeySpecsConflict and InvalidIndexSpecificationOption.
_CLASHES = (67, 85, 86, 197)
#: How MongoDB answers if keys and options are equal. Listing the indexes would take another privilege.
_EQUAL_INDEX = "Index already exists with a different name"
_MAX_REASON = 200


class Indexes:
    """What the last build found. A node's heartbeat tells `health`."""

    def __init__(self) -> None:
        #: A sentence for each index that cannot be built.
        self.missing: tuple[str, ...] = ()

    def build(self, collections: Mapping[str, Collection[Doc]]) -> None:
        """Build every index that can be built. If any cannot, raise `StoreRefuses` afterwards."""
        missing = []
        for name, indexes in INDEXES.items():
            collection = collections[name]
            if _refusal(collection, indexes) is None:  # Together, they take one pass over the collection.
                continue
            for index in indexes:
                index_name, refusal = index.document["name"], _refusal(collection, [index])
                if refusal is None:
                    continue
                reason = str((refusal.details or {}).get("errmsg", refusal))
                if _EQUAL_INDEX in reason:  # Queries hint at an index by its keys, so its name is no matter.
                    continue
                if refusal.code in _CLASHES:
                    missing.append(_clash(name, index_name, reason))
                elif not _exists(collection, index):  # Someone with more privileges may have built it.
                    missing.append(f"The index {index_name} of {name} cannot be built. {translated(refusal)}")
        self.missing = tuple(missing)
        if missing:
            more = f" So it is with {len(missing) - 1} more." if len(missing) > 1 else ""
            raise StoreRefuses(missing[0] + more)


def _refusal(collection: Collection[Doc], indexes: Sequence[IndexModel]) -> OperationFailure | None:
    """Why MongoDB will not build them. An outage is raised."""
    try:
        collection.create_indexes(indexes)
    except OperationFailure as error:
        if error.code in _CLASHES or isinstance(translated(error), StoreRefuses):
            return error
        raise
    return None


def _exists(collection: Collection[Doc], index: IndexModel) -> bool:
    try:
        # On a collection that does not exist, the hint proves nothing, and the index is not missed yet.
        collection.find_one({}, {"_id": 1}, hint=list(index.document["key"].items()))
    except OperationFailure:
        return False
    return True


def _clash(collection: str, index: str, reason: str) -> str:
    # MongoDB quotes both definitions in full. The name of the one in the way is what an operator needs.
    other = re.search(r'existing index: .*?name: ("[^"]*")', reason)
    cause = f"the index {other[1]} is in its way: drop that one" if other else reason[:_MAX_REASON]
    return f"The index {index} of {collection} cannot be built, since {cause}."
