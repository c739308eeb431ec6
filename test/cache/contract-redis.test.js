import { contract } from './contract.js'

contract('Redis')
