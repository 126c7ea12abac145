// Opens the standard libraries and runs startup.lua, as a game that is scripted in Lua does.
#include "driver.h"

void *luaL_newstate(void), luaL_openlibs(void *), lua_setglobal(void *, const char *name);
void lua_pushcclosure(void *, int (*function)(void *), int upvalues);
int luaL_loadbufferx(void *, const char *text, size_t size, const char *name, const char *mode);
int lua_pcallk(void *, int arguments, int results, int handler, intptr_t context, void *continuation);
const char *luaL_tolstring(void *, int index, size_t *size);

static int log_line(void *lua) { return puts(luaL_tolstring(lua, 1, NULL)), 0; }

int main(void) {
    size_t size;
    const char *script = (const char *)getsectiondata(&_mh_execute_header, "__DATA", "__input", &size);
    void *lua = luaL_newstate();
    luaL_openlibs(lua);
    lua_pushcclosure(lua, log_line, 0);
    lua_setglobal(lua, "log");
    if (!luaL_loadbufferx(lua, script, size, "=startup", "t") && !lua_pcallk(lua, 0, 0, 0, 0, NULL)) return 0;
    puts(luaL_tolstring(lua, -1, NULL));
    return 1;
}
