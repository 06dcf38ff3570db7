# cmake -DFROM=FILE -DTO=FILE -P embed.cmake: writes a file's bytes as the items of a C array.
file(READ ${FROM} digits HEX)
string(REGEX REPLACE "(..)" "0x\\1," items "${digits}")
file(WRITE ${TO} "${items}\n")
