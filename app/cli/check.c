#include <stdio.h>
#include <stdlib.h>

#include "commands.h"
#include "input.h"
#include "report.h"
#include "terminal.h"

static void put_measure(json_object *out, double bits_per_byte, double limit) {
    put_real(out, "bits_per_byte", bits_per_byte);
    put_real(out, "limit", limit);
}

static void print_check_json(const moe_check_result *found) {
    json_object *out = new_object();
    put(out, "passed", needed(json_object_new_boolean(found->passed)));
    put(out, "as_reply", needed(json_object_new_boolean(found->as_reply)));
    put_measure(put_object(out, "prose"), found->prose, found->prose_limit);
    put_measure(put_object(out, "repeat"), found->repeat, found->repeat_limit);
    put_text(out, "text", found->text);
    print_json(out);
}

static void print_check(const char *name, const moe_check_result *found) {
    static const char ROW[] = "%-16s %5.2f bits a byte, where the limit is %.2f\n";
    clear_progress();
    printf(ROW, "Plain English", found->prose, found->prose_limit);
    printf(ROW, "A repeated list", found->repeat, found->repeat_limit);
    if (found->passed)
        printf("%s makes sense of the text%s\n", name, found->as_reply ? ", as a chat reply" : "");
}

static int check(const arguments *given, const job *begun) {
    moe_error error;
    const moe_check_result *found = moe_check(begun->session, watcher(), &error);
    if (!found)
        return fail_with(&error);
    if (given->json)
        print_check_json(found);
    else
        print_check(given->model, found);
    if (found->passed)
        return EXIT_SUCCESS;
    return fail("%s does not make sense of the text: %s; unless it is a toy, it is damaged, badly "
                "converted or misread, so try moestream verify, or another conversion",
                given->model,
                found->prose <= found->prose_limit ? "it loses the order of words"
                                                   : "plain English surprises it");
}

int check_command(const arguments *given) {
    moe_error error;
    job begun = {.model = moe_model_open(given->model, MOE_FOR_RUNNING, watcher(), &error)};
    int status = begun.model ? load_job(given, &begun) : fail_with(&error);
    if (!status)
        status = check(given, &begun);
    end_job(&begun);
    return status;
}
