import { checkText, invalid, show } from './check.js'

/** 42, 42n and '42' name the same thing. Numbers are safe integers; text is 1 to 1,024 bytes of well-formed Unicode. */
export type Id = string | number | bigint

export const MAX_ID_BYTES = 1024

/** Checks an id and returns it as text. */
export function checkId(argument: string, id: unknown): string {
  if (typeof id === 'string' || typeof id === 'bigint') return checkText(argument, String(id), MAX_ID_BYTES)
  if (Number.isSafeInteger(id)) return String(id)
  throw invalid(argument, `expected text, a safe integer or a bigint, got ${show(id)}`)
}
