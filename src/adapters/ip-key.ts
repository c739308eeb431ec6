import { isIPv4, isIPv6 } from 'node:net'
import { checkInteger, invalid, show } from '../base/check.js'

const GROUPS = 8
const GROUP_BITS = 16

/**
 * A client's address as an id to limit by. An IPv6 client is given a whole subnet and can use any address in it, so its
 * id is that subnet. An IPv4 client has the same id on an IPv4 socket and on an IPv6 one.
 */
export function ipKey(address: string | undefined, ipv6Subnet: number = 56): string {
  checkInteger('ipv6Subnet', ipv6Subnet, 1, GROUPS * GROUP_BITS)
  // A socket that has closed has no address.
  if (address === undefined) return 'unknown'
  if (isIPv4(address)) return address
  if (!isIPv6(address)) throw invalid('address', `expected an IP address, got ${show(address)}`)
  const groups = groupsOf(address)
  if (groups.slice(0, 6).join() === '0,0,0,0,0,65535') {
    return [groups[6] >> 8, groups[6] & 0xff, groups[7] >> 8, groups[7] & 0xff].join('.')
  }
  const subnet = groups.map((group, index) => {
    const hostBits = Math.min(Math.max((index + 1) * GROUP_BITS - ipv6Subnet, 0), GROUP_BITS)
    return ((group >> hostBits) << hostBits).toString(16)
  })
  return `${canonical(subnet.join(':'))}/${ipv6Subnet}`
}

function groupsOf(address: string): number[] {
  const [head, tail = []] = canonical(address.split('%')[0])
    .split('::')
    .map((half) => half.split(':').filter(Boolean))
  const zeros = Array<string>(GROUPS - head.length - tail.length).fill('0')
  return [...head, ...zeros, ...tail].map((group) => parseInt(group, 16))
}

/** A URL spells an address in one way only, and all in hexadecimal. */
function canonical(address: string): string {
  return new URL(`http://[${address}]`).hostname.slice(1, -1)
}
