/* Writes a group of inputs as TR_AS_BYTES. Its scales are the unit, then each half's sum. */
void put_as_bytes(WritableQuads to, uint row, uint groups, uint index, vec4 values[8]) {
    uint largest_bits = 0;
    UNROLLED
    for (int i = 0; i < 8; i++)
        largest_bits = largest_magnitude(largest_bits, values[i]);
    float largest = uintBitsToFloat(largest_bits), inverse = largest > 1e-30 ? 127 / largest : 0;
    uvec4 codes[2];
    vec2 sums = vec2(0);
    UNROLLED
    for (int i = 0; i < 8; i++) {
        vec4 rounded = roundEven(values[i] * inverse);
        uvec4 bytes = uvec4(ivec4(rounded)) & 0xff;
        codes[i / 4][i % 4] = bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
        sums[i / 4] += dot(rounded, vec4(1));
    }
    uint at = row * 3 * groups + index;
    to.at[at] = codes[0];
    to.at[at + groups] = codes[1];
    to.at[at + 2 * groups] = floatBitsToUint(largest / 127 * vec4(1, sums, 0));
}
