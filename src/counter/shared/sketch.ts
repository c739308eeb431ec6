// HyperLogLogs exactly as Redis keeps them: the same hash, the same registers and the same estimate.

export const REGISTERS = 16_384
/** A mark is a member's register, shifted over its rank. The rank is from 1 to `MAX_RANK`. */
export const RANK_BITS = 6
export const RANK_MASK = 2 ** RANK_BITS - 1
const MAX_RANK = 51

/** A sketch lists its marks until there are this many, since most ids have few members. */
const MAX_LISTED = 256
const HEADER_BYTES = 16
const Encoding = { DENSE: 0, SPARSE: 1 }

/** Room for a member of 1,024 bytes, and then for the hash. */
const scratch = new ArrayBuffer(1040)
const text = Buffer.from(scratch, 0, 1032)
const blocks = new BigUint64Array(scratch)
const halves = new Int32Array(scratch)
const HASH = 129

/** Up to this length, copying ASCII here is quicker than the call into Node that encodes any text. */
const MAX_COPIED = 64

/** Writes a member to `text` as UTF-8, and returns its length in bytes. */
function encode(member: string): number {
  const { length } = member
  if (length > MAX_COPIED) return text.write(member)
  let seen = 0
  let at = 0
  for (; at + 4 <= length; at += 4) {
    const even = member.charCodeAt(at) | (member.charCodeAt(at + 2) << 16)
    const odd = member.charCodeAt(at + 1) | (member.charCodeAt(at + 3) << 16)
    seen |= even | odd
    halves[at >> 2] = even | (odd << 8)
  }
  for (; at < length; at++) seen |= text[at] = member.charCodeAt(at)
  return (seen & ~0x7f007f) === 0 ? length : text.write(member)
}

/**
 * MurmurHash64A of a member's UTF-8, as a mark. V8 compiles this arithmetic to 64-bit instructions, provided that the
 * constants are literals and the hash lives in a typed array between steps. See the distinct benchmark.
 *
 * The native core is not used: its call costs more than this whole function for a uuid or anything shorter.
 * docs/benchmarks.md has the figures.
 */
export function markOf(member: string): number {
  const length = encode(member)
  for (let i = length; (i & 7) !== 0; i++) text[i] = 0
  halves[2 * HASH] = length
  halves[2 * HASH + 1] = 0
  blocks[HASH] = BigInt.asUintN(64, blocks[HASH] * 0xc6a4a7935bd1e995n) ^ 0xadc83b19n
  for (let i = 0; i < length >> 3; i++) {
    const spread = BigInt.asUintN(64, blocks[i] * 0xc6a4a7935bd1e995n)
    const mixed = BigInt.asUintN(64, (spread ^ (spread >> 47n)) * 0xc6a4a7935bd1e995n)
    blocks[HASH] = BigInt.asUintN(64, (blocks[HASH] ^ mixed) * 0xc6a4a7935bd1e995n)
  }
  if ((length & 7) !== 0) blocks[HASH] = BigInt.asUintN(64, (blocks[HASH] ^ blocks[length >> 3]) * 0xc6a4a7935bd1e995n)
  const last = BigInt.asUintN(64, (blocks[HASH] ^ (blocks[HASH] >> 47n)) * 0xc6a4a7935bd1e995n)
  blocks[HASH] = last ^ (last >> 47n)

  // The low 14 bits choose the register. The rank is the place of the lowest 1 above them.
  const low = halves[2 * HASH]
  const high = halves[2 * HASH + 1]
  const near = (low >>> 14) | (high << 18)
  const far = (high >>> 14) | (1 << 18)
  const rank = near !== 0 ? 32 - Math.clz32(near & -near) : 64 - Math.clz32(far & -far)
  return ((low & 16_383) << 6) | rank
}

/** For each register, the highest rank of any member that fell into it. */
export class Sketch {
  #marks: number[] = []
  #ranks: Uint8Array | undefined

  add(mark: number): void {
    const register = mark >> RANK_BITS
    if (this.#ranks) return void (this.#ranks[register] = Math.max(this.#ranks[register], mark & RANK_MASK))
    const place = this.#marks.findIndex((listed) => listed >> RANK_BITS === register)
    if (place >= 0) this.#marks[place] = Math.max(this.#marks[place], mark)
    else if (this.#marks.push(mark) > MAX_LISTED) {
      this.#ranks = new Uint8Array(REGISTERS)
      for (const listed of this.#marks.splice(0)) this.add(listed)
    }
  }

  merge(other: Sketch): void {
    other.#forEach((mark) => this.add(mark))
  }

  /** Merges the value of a Redis key. Returns false if that is no HyperLogLog in either of Redis's encodings. */
  mergeStored(value: Buffer): boolean {
    if (value.toString('latin1', 0, 4) !== 'HYLL') return false
    const body = value.subarray(HEADER_BYTES)
    if (value[4] === Encoding.SPARSE) return this.#mergeSparse(body)
    if (value[4] !== Encoding.DENSE || body.length !== (REGISTERS * RANK_BITS) / 8) return false
    for (let register = 0, bit = 0; register < REGISTERS; register++, bit += RANK_BITS) {
      const rank = ((body[bit >> 3] | ((body[(bit >> 3) + 1] ?? 0) << 8)) >> (bit & 7)) & RANK_MASK
      if (rank > 0) this.add((register << RANK_BITS) | rank)
    }
    return true
  }

  /** The marks of the registers that are not 0, in order. */
  marks(): number[] {
    const marks: number[] = []
    this.#forEach((mark) => marks.push(mark))
    return marks.sort((a, b) => a - b)
  }

  /** What PFCOUNT answers: the improved raw estimator of Otmar Ertl, arXiv:1702.01284. */
  count(): number {
    const withRank = new Uint32Array(RANK_MASK + 1)
    let empty = REGISTERS
    this.#forEach((mark) => {
      withRank[mark & RANK_MASK]++
      empty--
    })
    if (empty === REGISTERS) return 0
    let sum = REGISTERS * tau((REGISTERS - withRank[MAX_RANK]) / REGISTERS)
    for (let rank = MAX_RANK - 1; rank >= 1; rank--) sum = (sum + withRank[rank]) / 2
    sum += REGISTERS * sigma(empty / REGISTERS)
    return Math.round(((Math.LOG2E / 2) * REGISTERS * REGISTERS) / sum)
  }

  #forEach(take: (mark: number) => void): void {
    const ranks = this.#ranks
    if (!ranks) return this.#marks.forEach(take)
    for (let register = 0; register < REGISTERS; register++) {
      if (ranks[register] > 0) take((register << RANK_BITS) | ranks[register])
    }
  }

  /** Runs of registers: 00nnnnnn and 01nnnnnn nnnnnnnn are n + 1 zeros, and 1rrrrrnn is n + 1 of rank r + 1. */
  #mergeSparse(runs: Buffer): boolean {
    let register = 0
    for (let at = 0; at < runs.length && register <= REGISTERS; at++) {
      const byte = runs[at]
      if (byte < 0x40) register += byte + 1
      else if (byte < 0x80) register += (((byte & 0x3f) << 8) | runs[++at]) + 1
      else for (let left = byte & 3; left >= 0; left--) this.add((register++ << RANK_BITS) | (((byte >> 2) & 31) + 1))
    }
    return register === REGISTERS
  }
}

/** The correction for the share of registers that are empty, which is below 1. */
function sigma(share: number): number {
  let sum = share
  for (let weight = 1, before; before !== sum; weight *= 2) {
    before = sum
    share *= share
    sum += share * weight
  }
  return sum
}

/** The correction for the share of registers that are not full. */
function tau(share: number): number {
  if (share === 0 || share === 1) return 0
  let sum = 1 - share
  for (let weight = 1 / 2, before; before !== sum; weight /= 2) {
    before = sum
    share = Math.sqrt(share)
    sum -= (1 - share) ** 2 * weight
  }
  return sum / 3
}
