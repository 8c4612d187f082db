"""The key of a call, made from its Python arguments in less time than Python takes to list them.

Two calls have one key only if their arguments differ in nothing but the arrays' contents and
addresses, the scalars that stand for arrays, and the number of index tuples.
"""

from typing import NamedTuple

from numba_tfops._codegen.conventions import GPU_VECTOR, Described

from ..language.intrinsics import (
    WORD,
    allocator,
    call,
    external,
    peek,
    poke,
    record,
    stay_rolled,
)
from ..language.python import (
    HEAD,
    ITEMSIZE,
    WRITABLE,
    data_of,
    drop,
    from_int,
    keep,
    list_item,
    list_size,
    new_list,
    read_array,
    set_list_item,
    to_int,
    tuple_item,
    tuple_size,
    type_of,
)
from .compiler import Function, helper, kernel
from .dlpack import TensorFacts
from .shortcuts import COUNT, KEY, LEAVES, take_shortcut

MAX_LEAVES = 64
_MAX_WORDS = 1024
_SPAN = 3 * WORD  # for each leaf: its lowest address, its highest, and that of its first element
_LEAF, _INT, _PER_TUPLE = 1, 2, -1  # words of a key that no object's address can be


_READER, _TENSOR, _PARAMETER, _GPU = (
    WORD * TensorFacts._fields.index(x) for x in ("reader", "tensor", "parameter", "gpu")
)
_TOKEN, _ADDRESS, _LOW, _HIGH, _OWN_LEAF = range(len(Described._fields))


class Facts(NamedTuple):
    """What is known of an op's parameters, and the addresses of some of Python's objects.

    Those of the `keywords` follow: the interned names of the parameters that take arrays.
    """

    arrays: int  # a bit for each position that takes an array
    indices: int  # the position of the indices, or -1
    keywords: int
    none: int
    ndarray: int
    described: int
    tuple_type: int
    list_type: int
    int_type: int
    bool_type: int
    float_type: int
    float64: int
    int64: int
    scalar: int  # NumPy's base class of them
    str_type: int
    type_type: int
    dtype: int
    pooled: int  # the type of the pool's memory
    mmap: int
    memoryview: int
    plan: int  # the base class of index plans
    signature: int  # the name of the attribute that tells their layout
    true: int
    false: int


_read_facts, _KEYWORDS = record(Facts), WORD * len(Facts._fields)
_is_subtype, _next_entry = external("PyType_IsSubtype"), external("PyDict_Next")
_attribute = external("PyObject_GetAttr")
_to_word = external("PyLong_AsLongLongAndOverflow")


def most_tuples(count: int) -> int:
    """The highest of the numbers of index tuples that share their prepared calls with `count`."""
    most = step = 4
    while most < count:
        most += step
        if not most & most - 1:  # from 512 on, there are eight ranges to each power of two
            step = most if most < 512 else most >> 3
    return most


_most_tuples = helper(most_tuples)


@helper
def _put(words: int, word: int) -> None:
    """Append to words that start with their number. Those past the limit land on the last."""
    count = min(peek(words) + 1, _MAX_WORDS)
    poke(words, count)
    poke(words + WORD * count, word)


@helper
def _opened(facts: Facts, value: int, key: int) -> int:
    """Take in the length of a list or of any tuple, such as a `torch.Size`, and give it; or -1."""
    kind = type_of(value)
    is_tuple = kind != facts.described and _is_subtype((kind, facts.tuple_type)) & 1
    if kind != facts.list_type and not is_tuple:
        return -1
    size = list_size((value,)) if kind == facts.list_type else tuple_size((value,))
    _put(key, kind)
    _put(key, size)
    return size


@helper
def _item(facts: Facts, sequence: int, at: int) -> int:
    is_list = type_of(sequence) == facts.list_type
    return list_item((sequence, at)) if is_list else tuple_item((sequence, at))


@helper
def _is_array(facts: Facts, value: int, tensors: int) -> bool:
    kind = type_of(value)
    if tensors:
        return kind == peek(tensors + _TENSOR) or kind == peek(tensors + _PARAMETER)
    return kind == facts.ndarray or kind == facts.described


@helper
def _note(facts: Facts, value: int, is_data: int, lists: tuple[int, int, int, int]) -> bool:
    """Take in a value that is no sequence, and tell whether that could be done.

    What has no value of one word goes by its identity, so a key's user must keep it alive.
    """
    kind, (key, leaves, spare, tensors) = type_of(value), lists
    is_number = kind == facts.int_type or kind == facts.float_type or kind == facts.bool_type
    if _is_array(facts, value, tensors) or (
        is_data and (is_number or _is_subtype((kind, facts.scalar)) & 1)
    ):
        _put(key, _LEAF)
        _put(leaves, value)
    elif is_data and value != facts.none and _is_subtype((kind, facts.plan)) & 1:
        signature = _attribute((value, facts.signature))
        _put(key, signature)
        _put(leaves, value)
        drop(signature)  # the plan keeps it
    elif kind == facts.int_type:
        _put(key, _INT)
        _put(key, _to_word((value, spare)))
        return not peek(spare) & 0xFFFFFFFF
    elif kind == facts.float_type or kind == facts.float64 or kind == facts.int64:
        _put(key, kind)
        _put(key, peek(value + HEAD))
    else:
        _put(key, -value)
        is_plain = value == facts.none or kind == facts.bool_type or kind == facts.str_type
        return is_plain or kind == facts.type_type or _is_subtype((kind, facts.dtype)) & 1 != 0
    return True


@helper
def _mapped_leaves(facts: Facts, leaves: int) -> int:
    """How many may lie in a mapped file, and so overlap each other whatever their addresses."""
    count = 0
    for number in range(1, peek(leaves) + 1):
        owner = peek(leaves + WORD * number)
        kind = type_of(owner)
        while owner and (kind == facts.ndarray or _is_subtype((kind, facts.ndarray)) & 1):
            owner = read_array(owner + HEAD).base
            kind = type_of(owner) if owner else facts.pooled
        if kind != facts.pooled:
            count += kind == facts.memoryview or _is_subtype((kind, facts.mmap)) & 1
    return count


@helper
def _lay_out(facts: Facts, leaves: int, count: int, key: int, spans: int, found: int) -> None:
    """Take in each leaf's layout, and its relation to each earlier leaf that it is or overlaps."""
    for number in range(1, peek(leaves) + 1):
        leaf = peek(leaves + WORD * number)
        address = low = high = 0
        _put(key, type_of(leaf))
        if type_of(leaf) == facts.described:
            _put(key, tuple_item((leaf, _TOKEN)))
            address = to_int((tuple_item((leaf, _ADDRESS)),))
            low = to_int((tuple_item((leaf, _LOW)),))
            high, leaf = to_int((tuple_item((leaf, _HIGH)),)), tuple_item((leaf, _OWN_LEAF))
            poke(leaves + WORD * number, leaf)
            set_list_item((found, LEAVES - 1 + number, keep(leaf)))
        elif type_of(leaf) == facts.ndarray:
            array = read_array(leaf + HEAD)
            _put(key, array.dtype)
            _put(key, array.rank & 0xFF | array.flags & WRITABLE)
            address, low, high = array.data, array.data, array.data + peek(array.dtype + ITEMSIZE)
            for at in range(0, WORD * (array.rank & 0xFF), WORD):
                size, stride = peek(array.shape + at), peek(array.strides + at)
                _put(key, _PER_TUPLE if at == 0 and size == count > 0 else size)
                _put(key, stride)
                low += min((size - 1) * stride, 0)
                high += max((size - 1) * stride, 0)
        poke(spans + _SPAN * number, low)
        poke(spans + _SPAN * number + WORD, high)
        poke(spans + _SPAN * number + 2 * WORD, address)
        for other in range(1, number):
            stay_rolled()
            earlier, span = peek(leaves + WORD * other), spans + _SPAN * other
            if earlier == leaf:
                _put(key, other)
                break
            if max(low, peek(span)) < min(high, peek(span + WORD)):
                _put(key, -other)
                _put(key, address - peek(span + 2 * WORD))


@helper
def _listed(facts: Facts, leaves: int, tensors: int) -> int:
    """A new list with the leaves in their places, as arrays; 0 if a tensor cannot be one."""
    found, is_served = new_list((LEAVES + peek(leaves),)), not tensors
    for number in range(1, peek(leaves) + 1 if found else 0):
        leaf = peek(leaves + WORD * number)
        is_tensor = tensors != 0 and _is_array(facts, leaf, tensors)
        leaf = call(peek(tensors + _READER), (tensors, leaf)) if is_tensor else keep(leaf)
        if is_tensor and leaf == facts.false:
            drop(leaf)
            drop(found)
            return 0
        poke(leaves + WORD * number, leaf)
        set_list_item((found, LEAVES - 1 + number, leaf))
        is_served |= is_tensor
    if not is_served:  # a call without tensors gives no tensor
        drop(found)
    return found if is_served else 0


@helper
def _to_addresses(facts: Facts, leaves: int, key: int, found: int) -> bool:
    """Put its address in the place of each GPU tensor, and take in how that is aligned."""
    is_whole = True
    for number in range(1, peek(leaves) + 1):
        leaf = peek(leaves + WORD * number)
        if type_of(leaf) == facts.ndarray:
            _put(key, data_of(leaf) % GPU_VECTOR)
            address = from_int((data_of(leaf),))
            set_list_item((found, LEAVES - 1 + number, address))
            is_whole &= address != 0
    return is_whole


@kernel
def describe() -> Function:
    """The Python function `describe(facts, args, kwargs, cache, tensor_facts)`.

    Without a cache it gives `[key, count, *leaves]`, and with one what `take_shortcut` does. It
    gives None if the arguments hold anything unusual. With `TensorFacts`, all arrays are tensors.
    If those are on a GPU, their leaves are their addresses.

    Leaves are the arrays, and the plans and scalars in the place of one. `count` is the length
    of the indices, or 0 if that is below 2. The key says which arrays are that long, but of `count`
    holds only `most_tuples`.
    """
    new_words = allocator(WORD * (_MAX_WORDS + 1))
    new_spans, new_entry = allocator(_SPAN * (MAX_LEAVES + 1)), allocator(4 * WORD)
    new_bytes, clear_error = external("PyBytes_FromStringAndSize"), external("PyErr_Clear")

    def enter(module: int, arguments: int, given: int) -> int:
        facts, args = _read_facts(data_of(peek(arguments))), peek(arguments + WORD)
        cache, tensors = peek(arguments + 3 * WORD), peek(arguments + 4 * WORD)
        tensors = 0 if tensors == facts.none else data_of(tensors)
        key, leaves, entry = new_words(), new_words(), new_entry()
        for words in (key, leaves, entry):
            poke(words, 0)
        _put(key, peek(arguments))  # which tells the op
        position, positions, indices, usable = 0, tuple_size((args,)), 0, True
        while usable:
            is_data = 0
            if position < positions:
                value, is_data = tuple_item((args, position)), facts.arrays >> min(position, 63) & 1
            elif (
                _next_entry((peek(arguments + 2 * WORD), entry, entry + WORD, entry + 2 * WORD)) & 1
            ):
                _put(key, peek(entry + WORD))
                value, names = peek(entry + 2 * WORD), data_of(peek(arguments)) + _KEYWORDS
                for at in range(facts.keywords):
                    stay_rolled()
                    is_data |= peek(names + WORD * at) == peek(entry + WORD)
            else:
                break
            first, size = peek(leaves) + 1, _opened(facts, value, key)
            usable = size < _MAX_WORDS
            for at in range(abs(size) if usable else 0):
                item = value if size < 0 else _item(facts, value, at)
                usable &= size < 0 or not is_data or _is_array(facts, item, tensors)
                inner = _opened(facts, item, key)  # as for pairs of widths
                usable &= inner < _MAX_WORDS
                for place in range(abs(inner) if usable else 0):
                    each = item if inner < 0 else _item(facts, item, place)
                    usable &= _note(facts, each, is_data, (key, leaves, entry + 3 * WORD, tensors))
            if position == facts.indices < positions and peek(leaves) >= first:
                indices = leaves + WORD * first
            position += 1
        found = _listed(facts, leaves, tensors) if usable and peek(leaves) <= MAX_LEAVES else 0
        if found and _mapped_leaves(facts, leaves) < 2:
            count, indices = 0, peek(indices) if indices else facts.none
            if type_of(indices) == facts.ndarray and read_array(indices + HEAD).rank & 0xFF:
                count = peek(read_array(indices + HEAD).shape)
            count = count if 2 <= count < 1 << 62 else 0
            _put(key, _most_tuples(count) if count else 0)
            _lay_out(facts, leaves, count, key, new_spans(), found)
            if tensors and peek(tensors + _GPU) >= 0:
                _put(key, ~peek(tensors + _GPU))
                usable = _to_addresses(facts, leaves, key, found)
            usable &= peek(key) < _MAX_WORDS
            text = new_bytes((key + WORD, WORD * peek(key))) if usable else 0
            number = from_int((count,)) if text else 0
            set_list_item((found, KEY, text))
            set_list_item((found, COUNT, number))
            if number and cache == facts.none:
                return found
            if number:
                result = take_shortcut(cache, found, facts.none, facts.true, facts.false)
                drop(found)
                return result
        drop(found)
        clear_error(())
        return keep(facts.none)

    return enter
