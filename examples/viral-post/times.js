// Reads the times of requests, as servers write them and as spreadsheets save them.
import { DateTime } from 'luxon'

const UTC = { zone: 'utc', locale: 'en-US' }
const CLOCK =
  /^(.*?)(?:[T ,:]+(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([AP]M)? ?(?:Z|UTC|GMT)? ?([+-]\d\d(?::?\d\d)?)?)?$/i
/** With every separator as a space. A date of numbers that ends in the year is not among them, since its order varies. */
const DATE_FORMATS = ['yyyy M d', 'd MMM yyyy', 'd MMM yy', 'd MMMM yyyy', 'MMM d yyyy', 'MMMM d yyyy', 'yyyyMMdd']
/** A spreadsheet's days since 1899-12-30, here from 1982 on. */
export const SERIAL = /^[3-5]\d{4}([.,]\d+)?$/
const SERIAL_OF_1970 = 25_569
const WEEKDAY = /^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? /i

const UNREADABLE = { fault: 'a time that cannot be read (write it as 2015-05-17T10:05:03Z)' }
const AMBIGUOUS = { fault: 'a date whose day and month could be swapped (write it as 2015-05-17)' }
const FUTURE = { fault: 'a time in the future' }

/** Returns a function from text to `{ at }` in epoch milliseconds, or to `{ fault }`. A time without an offset is in UTC. */
export function timeReader() {
  /** The order of day and month, once a row has shown it. */
  let order
  let last = {}

  function readDate(text) {
    const words = text.replace(WEEKDAY, '').replaceAll(/[-/., ]+/g, ' ')
    const [, first, second, year] = /^(\d\d?) (\d\d?) (\d\d|\d{4})$/.exec(words) ?? []
    if (year) {
      const own = text.includes('.') || first > 12 ? 'd M' : second > 12 ? 'M d' : undefined
      order = own ?? order
      if (!order && Number(first) !== Number(second)) return AMBIGUOUS
    }
    for (const format of year ? [`${order ?? 'd M'} ${'y'.repeat(year.length)}`] : DATE_FORMATS) {
      const date = DateTime.fromFormat(words, format, UTC)
      if (date.isValid) return { at: date.toMillis() }
    }
    return UNREADABLE
  }

  function read(text) {
    // Epoch seconds, or any finer unit.
    if (/^1\d{9}(\.\d+|(\d{3})*)$/.test(text)) return { at: Number(text.slice(0, 10)) * 1000 }
    if (SERIAL.test(text)) return { at: Math.round((text.replace(',', '.') - SERIAL_OF_1970) * 86_400) * 1000 }
    const [, date = '', hour = 0, minute = 0, second = 0, half, offset = '+00'] = CLOCK.exec(text) ?? []
    if (date !== last.date) last = { date, day: readDate(date) }
    if (last.day.fault) return last.day
    if (hour > (half ? 12 : 24) || minute > 59 || second > 60) return UNREADABLE
    const hours = half ? (hour % 12) + (/p/i.test(half) ? 12 : 0) : Number(hour)
    const east = offset.slice(0, 3) * 60 + Number(offset[0] + (offset.length > 3 ? offset.slice(-2) : 0))
    return { at: last.day.at + ((hours * 60 + Number(minute) - east) * 60 + Number(second)) * 1000 }
  }

  return (text) => {
    const time = text.length > 64 ? UNREADABLE : read(text.normalize('NFKC').trim())
    // A local time that is taken for UTC can be 14 hours ahead.
    return time.at > Date.now() + 14 * 3_600_000 ? FUTURE : time.at < 0 ? UNREADABLE : time
  }
}
