/** FNV-1a, folded to 16 bits. */
export function hash16(text: string, seed: number): number {
  let hash = 0x811c9dc5 ^ (seed << 24)
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193)
  return (hash ^ (hash >>> 16)) & 0xffff
}
