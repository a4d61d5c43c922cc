#include "text/grammar/characters.h"

#include <string.h>
#include <utf8proc.h>

#include "base/alloc.h"
#include "text/grammar/terms.h"

enum { LAST_ASSIGNED = 0x323AF }; /* but for tags, selectors and private use */

void characters_add(struct id_list *set, int32_t first, int32_t last)
{
    /* The edges from `begin` to `end` fall inside the new range. */
    size_t end = set->count;
    while (end > 0 && set->ids[end - 1] > last + 1)
        end--;
    size_t begin = end;
    while (begin > 0 && set->ids[begin - 1] >= first)
        begin--;
    const size_t n_after = set->count - end, n_new = (size_t)(begin % 2 == 0) + (end % 2 == 0);
    set->ids = xgrow(set->ids, &set->capacity, set->count + 2, sizeof *set->ids);
    memmove(set->ids + begin + n_new, set->ids + end, n_after * sizeof *set->ids);
    if (begin % 2 == 0)
        set->ids[begin] = first;
    if (end % 2 == 0)
        set->ids[begin + n_new - 1] = last + 1;
    set->count = begin + n_new + n_after;
}

void characters_add_set(struct id_list *set, const struct id_list *other)
{
    for (size_t i = 0; i < other->count; i += 2)
        characters_add(set, other->ids[i], other->ids[i + 1] - 1);
}

void characters_invert(struct id_list *set)
{
    struct id_list gaps = {0};
    for (size_t i = 0; i <= set->count; i += 2) {
        const int32_t first = i ? set->ids[i - 1] : 0, end = i < set->count ? set->ids[i] : CODE_POINT_END;
        if (first < end)
            characters_add(&gaps, first, end - 1);
    }
    id_list_free(set);
    *set = gaps;
}

/* `ranges` holds the first and last character of each. */
static void add_ranges(struct id_list *set, const wchar_t *ranges)
{
    for (; *ranges; ranges += 2)
        characters_add(set, (int32_t)ranges[0], (int32_t)ranges[1]);
}

void characters_add_class(struct id_list *set, char letter, bool wide)
{
    const bool inverted = letter < 'a';
    const bool adds_more = wide != inverted;
    struct id_list class = {0};
    if (letter == '.') {
        add_ranges(&class, adds_more ? L"\n\n\r\r\x2028\x2029" : L"\n\n");
    } else if (letter == 's' || letter == 'S') {
        add_ranges(&class, L"\t\r  ");
        if (adds_more)
            add_ranges(&class, L"\x1C\x1F\x85\x85\xA0\xA0\x1680\x1680\x2000\x200A\x2028\x2029\x202F\x202F"
                               L"\x205F\x205F\x3000\x3000\xFEFF\xFEFF");
    } else if (letter == 'w' || letter == 'W') {
        add_ranges(&class, adds_more ? L"09AZ__az\x80\x10FFFF" : L"09AZ__az");
    } else if (adds_more) {
        characters_add_category(&class, "Nd", 2);
    } else {
        add_ranges(&class, L"09");
    }
    if (inverted)
        characters_invert(&class);
    characters_add_set(set, &class);
    id_list_free(&class);
}

bool characters_add_category(struct id_list *set, const char *name, size_t length)
{
    if (length < 1 || length > 2)
        return false;
    struct id_list category = {0};
    for (int32_t c = 0; c <= LAST_ASSIGNED; c++)
        if (memcmp(utf8proc_category_string(c), name, length) == 0)
            characters_add(&category, c, c);
    const bool known = category.count > 0;
    characters_add_set(set, &category);
    id_list_free(&category);
    return known;
}
