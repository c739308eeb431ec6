// Exact decimal numbers, as integers in units of their last place.
import { type Delta, parseDelta } from './count.js'

const DECIMAL = /^([+-]?)(?=\.?\d)(\d{0,80})(?:\.(\d{0,80}))?(?:e([+-]?\d{1,3}))?$/i

/** Rounds half away from zero, as PostgreSQL and MySQL do. Undefined if the text is no decimal number. */
export function parseDecimal(text: string, places: number): { units: Delta; exact: boolean } | undefined {
  const match = DECIMAL.exec(text)
  if (!match) return undefined
  const [, sign, whole, fraction = '', exponent = 0] = match
  const digits = BigInt(whole + fraction)
  const shift = places + Number(exponent) - fraction.length
  const power = 10n ** BigInt(Math.abs(shift))
  const size = shift >= 0 ? digits * power : (digits + power / 2n) / power
  return { units: parseDelta(String(sign === '-' ? -size : size))!, exact: shift >= 0 || digits % power === 0n }
}

/** With all its places, as in '0.004210'. */
export function formatDecimal(units: Delta, places: number): string {
  if (places === 0) return String(units)
  const digits = String(units < 0 ? -units : units).padStart(places + 1, '0')
  return `${units < 0 ? '-' : ''}${digits.slice(0, -places)}.${digits.slice(-places)}`
}
