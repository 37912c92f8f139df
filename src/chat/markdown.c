#include "chat/markdown.h"

enum { LEAST_FENCE = 3 };

static void end_run(moe_markdown *m, char next) {
    if (m->fence && m->fence_is_new && m->run_byte == '`' && m->fence_byte == '`') {
        m->fence = 0; // it was a span that began its line
    } else if (m->fence) {
        // A name after it would open a fence, which within one is text.
        if (m->run_leads && m->run_byte == m->fence_byte && m->run >= m->fence &&
            !moe_is_word_byte(next))
            m->fence = 0;
    } else if (m->run_leads && m->run >= LEAST_FENCE && m->run != m->span) {
        m->fence = m->run;
        m->fence_byte = m->run_byte;
        m->fence_is_new = true;
        m->span = 0;
    } else if (m->run_byte == '`') {
        m->span = !m->span ? m->run : m->span == m->run ? 0 : m->span;
    }
    m->run = 0;
}

static void take_byte(moe_markdown *m, char byte) {
    if (m->run && byte != m->run_byte)
        end_run(m, byte);
    if ((byte == '`' || byte == '~') && !m->run++) {
        m->run_byte = byte;
        m->run_leads = !m->line_written;
    }
    if (byte != '\n') {
        m->line_written |= !moe_is_blank(byte);
        return;
    }
    // A blank line ends a paragraph, and any span with it.
    m->span = m->line_written || m->span >= LEAST_FENCE ? m->span : 0;
    m->line_written = m->fence_is_new = false;
}

void moe_markdown_take(moe_markdown *markdown, moe_slice text) {
    for (size_t i = 0; i < text.length; i++)
        take_byte(markdown, text.data[i]);
}

moe_markdown_place moe_markdown_where(moe_markdown markdown) {
    take_byte(&markdown, '<');
    // A fence that opens in the middle of a line is still meant as one.
    return markdown.fence || markdown.span >= LEAST_FENCE ? MOE_IN_FENCE
           : markdown.span                                ? MOE_IN_SPAN
                                                          : MOE_IN_PROSE;
}
