/* Decodes a group of 32 weights, of the type that the pipeline is made for. The layouts are
 * described beside the reference decoders, in src/weights. */
layout(constant_id = 8) const uint TYPE = F32;

/* Each half of a group is its scale times 16 signed bytes, less its offset. */
struct Group {
    uvec4 low, high;
    vec2 scales, offsets;
};

const bool IS_FP8 = TYPE == F8_E4M3 || TYPE == F8_E5M2;
const bool IS_FLOAT = TYPE == F32 || TYPE == F16 || TYPE == BF16 || IS_FP8;
const bool HAS_OFFSETS = TYPE >= Q4_0 && TYPE <= Q6_K && TYPE != Q8_0;
const bool HAS_TWO_SCALES = TYPE == Q2_K || TYPE == Q3_K || TYPE == Q6_K || TYPE == IQ1_M ||
                            TYPE == IQ2_XS || TYPE == IQ2_S;
const bool IS_QUAD_ALIGNED = TYPE == Q4_K || TYPE == Q5_K;
const bool IS_WORD_ALIGNED = IS_QUAD_ALIGNED || TYPE == Q4_1 || TYPE == Q5_1 || TYPE == Q2_K ||
                             TYPE == IQ4_XS || TYPE == IQ1_M;

/* ---- Loads at a byte offset. None touches a word that it does not need. ---- */

uint byte_at(Words w, uint at) {
    return w.at[at / 4] >> at % 4 * 8 & 0xff;
}

uint short_at(Words w, uint at) {
    return w.at[at / 4] >> at % 4 * 8 & 0xffff;
}

float half_at(Words w, uint at) {
    return unpackHalf2x16(short_at(w, at)).x;
}

uint word_at(Words w, uint at) {
    if (IS_WORD_ALIGNED)
        return w.at[at / 4];
    return w.at[at / 4] >> at % 4 * 8 | w.at[(at + 3) / 4] << 1 << (31 - at % 4 * 8);
}

uvec4 quad_at(Words w, uint at) {
    if (IS_QUAD_ALIGNED)
        return Quads(w).at[at / 16];
    uvec4 words = uvec4(w.at[at / 4], w.at[at / 4 + 1], w.at[at / 4 + 2], w.at[at / 4 + 3]);
    if (IS_WORD_ALIGNED)
        return words;
    return words >> at % 4 * 8 | uvec4(words.yzw, w.at[(at + 15) / 4]) << 1 << (31 - at % 4 * 8);
}

/* ---- Fields ---- */

/* Four fields of `bits` each, from the low end. */
uvec4 fields(uint word, uint bits) {
    return uvec4(word) >> uvec4(0, 1, 2, 3) * bits & (1u << bits) - 1;
}

/* Each of 16 bits, at the bottom of a byte of its own. */
uvec4 spread(uint bits) {
    return fields(bits, 4) * 0x00204081 & 0x01010101;
}

/* Puts a field of each of 32 bytes into the codes. */
void add_field(inout Group g, Words w, uint at, uint shift, uint bits, uint place) {
    uint mask = ((1u << bits) - 1) * 0x01010101;
    g.low |= (quad_at(w, at) >> shift & mask) << place;
    g.high |= (quad_at(w, at + 16) >> shift & mask) << place;
}

void take_nibbles(inout Group g, uvec4 bytes) {
    g.low = bytes & 0x0f0f0f0f;
    g.high = bytes >> 4 & 0x0f0f0f0f;
}

void look_up_nibbles(inout Group g, uvec4 bytes, Words table) {
    UNROLLED
    for (int i = 0; i < 4; i++) {
        uvec4 b = fields(bytes[i], 8);
        uint first = table.at[b.x] | table.at[b.y] << 8,
             second = table.at[b.z] | table.at[b.w] << 8;
        g.low[i] = first & 0xffff | second << 16;
        g.high[i] = first >> 16 | second & 0xffff0000;
    }
}

void look_up_eights(inout Group g, uvec4 points, Words table) {
    g.low = uvec4(Pairs(table).at[points.x], Pairs(table).at[points.y]);
    g.high = uvec4(Pairs(table).at[points.z], Pairs(table).at[points.w]);
}

uvec4 look_up_fours(uvec4 points, Words table) {
    return uvec4(table.at[points.x], table.at[points.y], table.at[points.z], table.at[points.w]);
}

/* No value is zero, so nothing carries from one byte to the next. */
void apply_signs(inout Group g, uint signs) {
    uvec4 low = spread(signs), high = spread(signs >> 16);
    g.low = (g.low ^ low * 0xff) + low;
    g.high = (g.high ^ high * 0xff) + high;
}

uint complete_signs(uvec4 sevens) {
    uvec4 eights = sevens | uvec4(bitCount(sevens) & 1) << 7;
    return eights.x | eights.y << 8 | eights.z << 16 | eights.w << 24;
}

vec2 odd_scales(float unit, uvec2 stored) {
    return unit * vec2(2 * stored + 1);
}

/* ---- Blocks of 32 ---- */

void decode_small(inout Group g, Words w, uint row_at, uint index, Words table) {
    uint bytes = TYPE == Q4_1 ? 20 : TYPE == Q5_0 ? 22 : TYPE == Q5_1 ? 24 : TYPE == Q8_0 ? 34 : 18;
    uint at = row_at + index * (TYPE == MXFP4 ? 17 : bytes);
    if (TYPE == MXFP4) {
        uint exponent = byte_at(w, at);
        g.scales =
            vec2(uintBitsToFloat(exponent < 2 ? 0x00200000u << exponent : exponent - 1 << 23));
        look_up_nibbles(g, quad_at(w, at + 1), table);
        return;
    }
    g.scales = vec2(half_at(w, at));
    uvec4 last = quad_at(w, at + bytes - 16);
    if (TYPE == Q8_0) {
        g.low = quad_at(w, at + 2);
        g.high = last;
    } else if (TYPE == IQ4_NL) {
        look_up_nibbles(g, last, table);
    } else {
        take_nibbles(g, last);
        g.offsets = TYPE == Q4_0   ? 8 * g.scales
                    : TYPE == Q5_0 ? 16 * g.scales
                                   : -vec2(half_at(w, at + 2));
    }
    if (TYPE == Q5_0 || TYPE == Q5_1) {
        uint fifths = word_at(w, at + bytes - 20);
        g.low |= spread(fifths) << 4;
        g.high |= spread(fifths >> 16) << 4;
    }
}

/* ---- Blocks of 256, whose groups are numbered n ---- */

void decode_grouped(inout Group g, Words w, uint row_at, uint block, uint n, Words table) {
    if (TYPE == Q2_K) {
        uint at = row_at + block * 84;
        uvec4 nibbles = fields(short_at(w, at + 2 * n), 4);
        vec2 units = unpackHalf2x16(word_at(w, at + 80));
        g.scales = units.x * vec2(nibbles.xz);
        g.offsets = units.y * vec2(nibbles.yw);
        add_field(g, w, at + 16 + n / 4 * 32, n % 4 * 2, 2, 0);
    } else if (TYPE == Q3_K) {
        uint at = row_at + block * 110;
        uvec2 low = fields(short_at(w, at + 96 + n % 4 * 2), 8).xy >> n / 4 * 4 & 15;
        uvec2 high = fields(short_at(w, at + 104 + n % 2 * 2), 8).xy >> n / 2 * 2 & 3;
        g.scales = half_at(w, at + 108) * (vec2(high << 4 | low) - 32);
        g.offsets = 4 * g.scales;
        add_field(g, w, at + 32 + n / 4 * 32, n % 4 * 2, 2, 0);
        add_field(g, w, at, n, 1, 2);
    } else if (TYPE == Q4_K || TYPE == Q5_K) {
        uint at = row_at + block * (TYPE == Q4_K ? 144 : 176);
        uvec4 header = quad_at(w, at);
        uvec3 bytes = header.yzw >> n % 4 * 8 & 0xff;
        uvec2 six = n < 4 ? bytes.xy & 63 : bytes.xy >> 6 << 4 | fields(bytes.z, 4).xy;
        vec2 both = unpackHalf2x16(header.x) * vec2(six);
        g.scales = both.xx;
        g.offsets = both.yy;
        add_field(g, w, at + (TYPE == Q4_K ? 16 : 48) + n / 2 * 32, n % 2 * 4, 4, 0);
        if (TYPE == Q5_K)
            add_field(g, w, at + 16, n, 1, 4);
    } else if (TYPE == Q6_K) {
        uint at = row_at + block * 210;
        g.scales = half_at(w, at + 208) * floats_of_bytes(short_at(w, at + 192 + 2 * n)).xy;
        g.offsets = 32 * g.scales;
        add_field(g, w, at + n / 4 * 64 + n % 2 * 32, n / 2 % 2 * 4, 4, 0);
        add_field(g, w, at + 128 + n / 4 * 32, n % 4 * 2, 2, 4);
    } else {
        uint at = row_at + block * 136;
        uint six = (short_at(w, at + 2) >> 2 * n & 3) << 4 | word_at(w, at + 4) >> 4 * n & 15;
        g.scales = vec2(half_at(w, at) * (float(six) - 32));
        look_up_nibbles(g, quad_at(w, at + 8 + 16 * n), table);
    }
}

void decode_grid(inout Group g, Words w, uint row_at, uint block, uint n, Words table) {
    if (TYPE == IQ1_S) {
        uint at = row_at + block * 50, more = short_at(w, at + 34 + 2 * n);
        uvec4 high = fields(more, 3) | more >> 15 << 3;
        look_up_eights(g, high << 8 | fields(word_at(w, at + 2 + 4 * n), 8), table);
        g.scales = odd_scales(half_at(w, at) / 8, uvec2(more >> 12 & 7));
    } else if (TYPE == IQ1_M) {
        uint at = row_at + block * 56;
        uvec2 tail = uvec2(word_at(w, at + 48), word_at(w, at + 52));
        uvec2 bytes = tail >> 12 & 15 | tail >> 28 << 4;
        uvec4 high = fields(short_at(w, at + 32 + 2 * n), 4);
        look_up_eights(g, high << 8 | fields(word_at(w, at + 4 * n), 8), table);
        g.scales = odd_scales(unpackHalf2x16(bytes.x | bytes.y << 8).x / 8,
                              fields(short_at(w, at + 48 + n / 2 * 2) >> n % 2 * 6, 3).xy);
    } else if (TYPE == IQ2_XXS) {
        uint at = row_at + block * 66, more = word_at(w, at + 6 + 8 * n);
        look_up_eights(g, fields(word_at(w, at + 2 + 8 * n), 8), table);
        apply_signs(g, complete_signs(fields(more, 7)));
        g.scales = odd_scales(half_at(w, at) / 8, uvec2(more >> 28));
    } else if (TYPE == IQ2_XS) {
        uint at = row_at + block * 74;
        uvec2 both = uvec2(word_at(w, at + 2 + 8 * n), word_at(w, at + 6 + 8 * n));
        uvec4 runs = both.xxyy >> uvec4(0, 16, 0, 16) & 0xffff;
        look_up_eights(g, runs & 511, table);
        apply_signs(g, complete_signs(runs >> 9));
        g.scales = odd_scales(half_at(w, at) / 8, fields(byte_at(w, at + 66 + n), 4).xy);
    } else if (TYPE == IQ2_S) {
        uint at = row_at + block * 82;
        uvec4 high = fields(byte_at(w, at + 66 + n), 2);
        look_up_eights(g, high << 8 | fields(word_at(w, at + 2 + 4 * n), 8), table);
        apply_signs(g, word_at(w, at + 34 + 4 * n));
        g.scales = odd_scales(half_at(w, at) / 8, fields(byte_at(w, at + 74 + n), 4).xy);
    } else if (TYPE == IQ3_XXS) {
        uint at = row_at + block * 98, more = word_at(w, at + 66 + 4 * n);
        g.low = look_up_fours(fields(word_at(w, at + 2 + 8 * n), 8), table);
        g.high = look_up_fours(fields(word_at(w, at + 6 + 8 * n), 8), table);
        apply_signs(g, complete_signs(fields(more, 7)));
        g.scales = odd_scales(half_at(w, at) / 4, uvec2(more >> 28));
    } else {
        uint at = row_at + block * 110, high = byte_at(w, at + 66 + n);
        g.low = look_up_fours(fields(high, 1) << 8 | fields(word_at(w, at + 2 + 8 * n), 8), table);
        g.high =
            look_up_fours(fields(high >> 4, 1) << 8 | fields(word_at(w, at + 6 + 8 * n), 8), table);
        apply_signs(g, word_at(w, at + 74 + 4 * n));
        g.scales =
            odd_scales(half_at(w, at), uvec2(byte_at(w, at + 106 + n / 2) >> n % 2 * 4 & 15));
    }
}

/* ---- Any type ---- */

/* Group `index` of the row that starts at byte `row_at`. Not for floats. */
Group group_at(Words w, uint row_at, uint index, Words table) {
    Group g = Group(uvec4(0), uvec4(0), vec2(0), vec2(0));
    if (TYPE <= Q8_0 || TYPE == IQ4_NL || TYPE == MXFP4)
        decode_small(g, w, row_at, index, table);
    else if (TYPE <= Q6_K || TYPE == IQ4_XS)
        decode_grouped(g, w, row_at, index / 8, index % 8, table);
    else
        decode_grid(g, w, row_at, index / 8, index % 8, table);
    return g;
}

vec4 floats_of_sixteens(uvec2 words) {
    if (TYPE == F16)
        return floats_of_halves(words);
    return uintBitsToFloat(words.xxyy << uvec4(16, 0, 16, 0) & 0xffff0000);
}

/* Moved into a 32-bit float's fields. A subnormal is made as 1.m times its unit, less the 1. */
vec4 floats_of_eights(uint word) {
    const uint FRACTION = TYPE == F8_E4M3 ? 3 : 2, BIAS = TYPE == F8_E4M3 ? 7 : 15;
    uvec4 bytes = uvec4(word) >> uvec4(0, 8, 16, 24), codes = bytes & 0x7f;
    vec4 sizes = uintBitsToFloat((codes << 23 - FRACTION) + (127 - BIAS << 23));
    sizes = mix(sizes, 2 * sizes - uintBitsToFloat(128 - BIAS << 23),
                lessThan(codes, uvec4(1 << FRACTION)));
    return uintBitsToFloat(floatBitsToUint(sizes) | (bytes & 0x80) << 24);
}

/* Values 4i to 4i + 3 of a group. */
vec4 four_of(Group g, uint i) {
    return g.scales[i / 4] * floats_of_bytes(i < 4 ? g.low[i % 4] : g.high[i % 4]) -
           g.offsets[i / 4];
}

/* Values 8 * index on, of a row of floats. */
void eight_at(Words w, uint row_at, uint index, out vec4 first, out vec4 second) {
    if (TYPE == F32) {
        first = Vectors(w).at[row_at / 16 + 2 * index];
        second = Vectors(w).at[row_at / 16 + 2 * index + 1];
    } else if (IS_FP8) {
        uvec2 pair = Pairs(w).at[row_at / 8 + index];
        first = floats_of_eights(pair.x);
        second = floats_of_eights(pair.y);
    } else {
        uvec4 quad = Quads(w).at[row_at / 16 + index];
        first = floats_of_sixteens(quad.xy);
        second = floats_of_sixteens(quad.zw);
    }
}

void floats_at(Words w, uint row_at, uint index, Words table, out vec4 values[8]) {
    if (IS_FLOAT) {
        UNROLLED
        for (uint i = 0; i < 4; i++)
            eight_at(w, row_at, 4 * index + i, values[2 * i], values[2 * i + 1]);
    } else {
        Group g = group_at(w, row_at, index, table);
        UNROLLED
        for (uint i = 0; i < 8; i++)
            values[i] = four_of(g, i);
    }
}
