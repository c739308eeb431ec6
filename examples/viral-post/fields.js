// What the readers of logs and of tables have in common.
import { isIP } from 'node:net'

export class InputError extends Error {}

/** What servers call these fields, best first. In JSON a dot may lead into an object. */
export const PATH_FIELDS = `path url uri request_uri cs-uri-stem RequestPath ClientRequestURI req.url request.uri
  httpRequest.requestUrl url.path url.original request_line request`.split(/\s+/)
export const BYTES_FIELDS = `bytes size body_bytes_sent bytes_sent sc-bytes DownstreamContentSize EdgeResponseBytes
  res.headers.content-length httpRequest.responseSize http.response.body.bytes`.split(/\s+/)
export const TIME_FIELDS = `timestamp @timestamp datetime time_iso8601 time_local StartUTC EdgeStartTimestamp ts time
  date`.split(/\s+/)
export const ADDRESS_FIELDS = `client_ip ClientIP c-ip remote_addr remote_ip ip ip_address ClientHost req.remoteAddress
  request.client_ip request.remote_ip httpRequest.remoteIp client.ip source.ip client address`.split(/\s+/)

export const MAX_PATH_BYTES = 1024
export const MAX_LINE_LENGTH = 2 ** 20

/** The target of a request line such as 'GET /a?b HTTP/1.1'. Undefined for other text. */
export function targetOf(text) {
  return /^[A-Z][A-Z-]+ +(?=\/|https?:|\S+ HTTP\/)(.*?)(?: HTTP\/[\d.]+)?$/.exec(text)?.[1]
}

export const withoutQuery = (target) => target.split('?', 1)[0]

/** The index of the best of `fields` among a header's names, or -1. */
export function columnOf(fields, names) {
  const plain = (name) => name.toLowerCase().replaceAll(/[ _-]/g, '')
  const known = names.map(plain)
  return fields.map((field) => known.indexOf(plain(field))).find((index) => index >= 0) ?? -1
}

/** Where a header has each part of a request, or -1. */
export function columnsOf(names) {
  const fields = { path: PATH_FIELDS, bytes: BYTES_FIELDS, time: TIME_FIELDS, date: ['date'], address: ADDRESS_FIELDS }
  return Object.fromEntries(Object.entries(fields).map(([part, known]) => [part, columnOf(known, names)]))
}

/** A row's time and address. The date may have a column of its own. */
export function whenAndWho(cells, columns) {
  const [date, time] = [cells[columns.date], cells[columns.time]]
  return { time: date && /^\d\d?:/.test(time) ? `${date} ${time}` : time, address: addressIn(cells[columns.address]) }
}

/** The IP address in text such as '10.0.0.1:5400', '[::1]:80', or a list of proxies that begins with the client. */
export function ipIn(text) {
  const [first] = text.split(',', 1)
  const bare = first.replace(/^\[(.*)\](?::\d+)?$|^([\d.]+):\d+$/, '$1$2').replace(/^::ffff:(?=\d+\.)/i, '')
  return isIP(bare) ? bare.toLowerCase() : undefined
}

/** What stands for a visitor: an IP address, a host name or a pseudonym. */
export function addressIn(text = '') {
  return ipIn(text) ?? (/^\w[\w.:+/=-]{0,254}$/.test(text) ? text : undefined)
}

/** Why a path cannot be counted, if so. Every byte that is not UTF-8 reads as U+FFFD, which would merge paths. */
export function faultOf(path) {
  if (path.includes('\uFFFD') || !path.isWellFormed()) return 'a path that is not UTF-8'
  return Buffer.byteLength(path) > MAX_PATH_BYTES ? `a path of over ${MAX_PATH_BYTES} bytes` : undefined
}
