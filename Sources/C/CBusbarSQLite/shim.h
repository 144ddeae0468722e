#include <sqlite3.h>

// Swift cannot call a variadic function.
static inline void busbar_sqlite3_skip_checkpoint_on_close(sqlite3 *connection, int skip) {
    sqlite3_db_config(connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, skip, (int *)0);
}

static inline void busbar_sqlite3_disable_triggers(sqlite3 *connection) {
    sqlite3_db_config(connection, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, (int *)0);
}
