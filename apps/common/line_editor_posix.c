/* Line editing through libedit. */
#include "common/line_editor.h"

#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <wchar.h>

#include "base/error.h"
#include "common/os.h"

#define HISTORY_LINES 1000

/* A terminal that is asked to will put marks around pasted text. */
#define PASTE_MARKS_ON "\033[?2004h"
#define PASTE_MARKS_OFF "\033[?2004l"
#define PASTE_START "\033[200~"
#define PASTE_END L"\033[201~"

struct line_editor {
    EditLine *edit;
    History *history;
    const char *prompt;
};

static const char *get_prompt(EditLine *edit) {
    line_editor *editor;
    el_get(edit, EL_CLIENTDATA, &editor);
    return editor->prompt;
}

/* Inserts all up to the closing mark, so that a line end in it does not send the message. */
static unsigned char insert_paste(EditLine *edit, wint_t key) {
    (void)key;
    size_t mark_size = wcslen(PASTE_END);
    wchar_t typed[2] = {0};
    while (el_wgetc(edit, &typed[0]) == 1) {
        typed[0] = typed[0] == L'\r' ? L'\n' : typed[0];
        el_winsertstr(edit, typed);
        const LineInfoW *line = el_wline(edit);
        if ((size_t)(line->cursor - line->buffer) >= mark_size &&
            wmemcmp(line->cursor - mark_size, PASTE_END, mark_size) == 0) {
            el_deletestr(edit, (int)mark_size);
            return CC_REFRESH;
        }
    }
    return CC_EOF;
}

/* libedit drops what the locale cannot decode, and containers often have no locale set. */
static void use_utf8(void) {
    static const char *const locales[] = {"", "C.UTF-8", "en_US.UTF-8"};
    for (size_t i = 0; i < TR_COUNT(locales); i++)
        if (setlocale(LC_CTYPE, locales[i]) && strcmp(nl_langinfo(CODESET), "UTF-8") == 0)
            return;
}

line_editor *line_editor_open(tr_arena *arena, tare_error *err) {
    line_editor *editor = TR_NEW(arena, line_editor, 1, err);
    if (!editor)
        return NULL;
    use_utf8();
    editor->edit = el_init("tare", stdin, stderr, stderr);
    editor->history = history_init();
    if (!editor->edit || !editor->history) {
        line_editor_close(editor);
        tr_error_set(err, TARE_ERROR_SYSTEM, "cannot start the line editor");
        return NULL;
    }
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LINES);
    history(editor->history, &event, H_SETUNIQUE, 1);

    EditLine *edit = editor->edit;
    el_set(edit, EL_CLIENTDATA, editor);
    el_set(edit, EL_PROMPT, get_prompt);
    el_set(edit, EL_EDITOR, "emacs");
    el_set(edit, EL_SIGNAL, 1); /* restores the terminal when stopped or killed */
    el_set(edit, EL_HIST, history, editor->history);
    el_wset(edit, EL_ADDFN, L"insert-paste", L"Insert pasted text", insert_paste);
    el_set(edit, EL_BIND, PASTE_START, "insert-paste", NULL);
    el_set(edit, EL_BIND, "\033[3~", "ed-delete-next-char", NULL);
    el_set(edit, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(edit, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_source(edit, NULL);
    return editor;
}

void line_editor_close(line_editor *editor) {
    if (editor->edit)
        el_end(editor->edit);
    if (editor->history)
        history_end(editor->history);
}

static const char *edit_line(line_editor *editor) {
    bool marks = os_is_terminal(stderr);
    fputs(marks ? PASTE_MARKS_ON : "", stderr);
    int count;
    const char *text = el_gets(editor->edit, &count);
    fputs(marks ? PASTE_MARKS_OFF : "", stderr);
    return text;
}

static bool holds_text(line_editor *editor) {
    const LineInfoW *line = el_wline(editor->edit);
    return line->lastchar > line->buffer;
}

bool line_editor_read(line_editor *editor, const char *prompt, tr_text *line) {
    if (*os_interrupted())
        return false;
    editor->prompt = prompt;
    const char *text = edit_line(editor);
    while (*os_interrupted() && holds_text(editor)) {
        *os_interrupted() = false;
        fputs("^C\n", stderr);
        text = edit_line(editor);
    }
    if (!text || !*text || *os_interrupted())
        return false;
    *line = tr_text_of(text);
    line->size -= text[line->size - 1] == '\n';
    return true;
}

void line_editor_remember(line_editor *editor, const char *text) {
    HistEvent event;
    history(editor->history, &event, H_ENTER, text);
}
