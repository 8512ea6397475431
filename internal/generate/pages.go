package generate

// PageSize is the tokens of a page of the cache. Only whole pages are shared.
const PageSize = 16

func pagesFor(tokens int) int { return (tokens + PageSize - 1) / PageSize }

// prefix names all the tokens up to the end of a page. Its serial numbers are never used again, so equal names are equal tokens.
type prefix struct {
	// before is the serial number of the prefix that ends a page earlier, and 0 for none.
	before uint64
	tokens [PageSize]int32
}

type page struct {
	users int
	// serial is not 0 while byPrefix lists the page, under name.
	serial uint64
	name   prefix
	// older and newer link the kept pages.
	older, newer int32
}

// pagePool says whose each page of a cache is. A page is used by streams, kept for the prefix that it holds, or blank.
type pagePool struct {
	// pages has one more entry, which closes the ring of the kept ones.
	pages []page
	// blank has the latest last, so that a light load touches little memory.
	blank    []int32
	kept     int
	byPrefix map[prefix]int32
	serial   uint64
}

func newPagePool(size int) *pagePool {
	p := &pagePool{pages: make([]page, size+1), blank: make([]int32, size), byPrefix: map[prefix]int32{}}
	for i := range p.blank {
		p.blank[i] = int32(size - 1 - i)
	}
	p.pages[size].older, p.pages[size].newer = int32(size), int32(size)
	return p
}

func (p *pagePool) size() int { return len(p.pages) - 1 }

// free returns how many pages take can give.
func (p *pagePool) free() int { return len(p.blank) + p.kept }

// take returns a blank page, or else the one that has been kept longest. There must be one.
func (p *pagePool) take() (id int32) {
	if last := len(p.blank) - 1; last >= 0 {
		id, p.blank = p.blank[last], p.blank[:last]
	} else {
		id = p.pages[p.size()].newer
		p.unkeep(id)
		delete(p.byPrefix, p.pages[id].name)
	}
	p.pages[id] = page{users: 1}
	return id
}

// share adds a user to the page that holds a prefix, if there is one, and returns it with the prefix's serial number.
func (p *pagePool) share(name prefix) (id int32, serial uint64, found bool) {
	id, found = p.byPrefix[name]
	if !found {
		return 0, 0, false
	}
	if p.pages[id].users == 0 {
		p.unkeep(id)
	}
	p.pages[id].users++
	return id, p.pages[id].serial, true
}

// publish offers a full page to others, unless another has the same prefix, and returns the prefix's serial number.
func (p *pagePool) publish(id int32, name prefix) uint64 {
	if twin, found := p.byPrefix[name]; found {
		return p.pages[twin].serial
	}
	p.serial++
	p.pages[id].serial, p.pages[id].name, p.byPrefix[name] = p.serial, name, id
	return p.serial
}

func (p *pagePool) release(id int32) {
	own, ring := &p.pages[id], &p.pages[p.size()]
	own.users--
	switch {
	case own.users > 0:
	case own.serial == 0:
		p.blank = append(p.blank, id)
	default:
		own.older, own.newer = ring.older, int32(p.size())
		p.pages[own.older].newer, ring.older = id, id
		p.kept++
	}
}

func (p *pagePool) unkeep(id int32) {
	own := &p.pages[id]
	p.pages[own.older].newer, p.pages[own.newer].older = own.newer, own.older
	p.kept--
}
