package cookies

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/secret/tokenstore"
	"github.com/postern/postern/policy"
)

// lockWait is longer than it takes to take over the lock of a replica that has died.
const lockWait = 15 * time.Second

var (
	errNone    = errors.New("nobody has signed in")
	errDamaged = errors.New("its stored cookies are damaged")
	errNewer   = errors.New("its cookies were stored by a newer postern; upgrade this one")
)

// A Keeper stores one credential's jar. It is safe for concurrent use, also by several processes.
type Keeper struct {
	credential *policy.Credential
	entry      func() (tokenstore.Entry, error)

	writing sync.Mutex
	unsaved atomic.Pointer[Jar] // a change that could not be stored yet
}

// NewKeeper returns a Keeper that uses db, or if db is nil the secret store that environ leads to. It does no I/O.
func NewKeeper(c *policy.Credential, environ []string, db tokenstore.Database) *Keeper {
	return &Keeper{credential: c, entry: sync.OnceValues(func() (tokenstore.Entry, error) { return tokenstore.Open("cookies", c, environ, db) })}
}

// Read returns the jar from the store, where another run may have changed it. Its errors say what the user can do.
func (k *Keeper) Read() (*Jar, error) {
	j, err := k.read()
	switch {
	case err == nil && j.Audience != k.credential.Cookies.Audience:
		err = errors.New("its cookies were kept for other hosts")
	case err == nil && j.Ended(time.Now()):
		err = errors.New("its cookies have expired, or the site has deleted them")
	case !errors.Is(err, errNone) && !errors.Is(err, errDamaged):
		return j, err
	}
	return nil, fmt.Errorf("%w; run `postern login %s`", err, explain.ShellQuote(k.credential.Name))
}

func (k *Keeper) read() (*Jar, error) {
	s, err := k.entry()
	if err != nil {
		return nil, err
	}
	unsaved := k.unsaved.Load() // before the read, because Update clears it after the write
	data, err := s.Get()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errNone
	case tokenstore.IsNewer(err):
		return nil, errNewer
	case tokenstore.IsDamaged(err):
		return nil, errDamaged
	case err != nil:
		return nil, err
	}
	j, err := decode(data)
	if err == nil && unsaved != nil && unsaved.ID == j.ID && unsaved.Serial > j.Serial {
		return unsaved, nil
	}
	return j, err
}

// stored is the JSON form of a Jar. Names and values are bytes, because JSON would corrupt strings that are not UTF-8.
type stored struct {
	Jar
	Cookies []storedCookie `json:"cookies"`
}

type storedCookie struct {
	Cookie
	Name  []byte `json:"name"`
	Value []byte `json:"value"`
}

func encode(j *Jar) ([]byte, error) {
	s := stored{Jar: *j}
	for _, c := range j.Cookies {
		s.Cookies = append(s.Cookies, storedCookie{c, []byte(c.Name), []byte(c.Value)})
	}
	return json.Marshal(s)
}

func decode(data []byte) (*Jar, error) {
	var s stored
	err := json.Unmarshal(data, &s) // never returned, because it may quote the data
	for _, c := range s.Cookies {
		c.Cookie.Name, c.Cookie.Value = string(c.Name), string(c.Value)
		s.Jar.Cookies = append(s.Jar.Cookies, c.Cookie)
	}
	switch {
	case s.Version > version:
		return nil, errNewer
	case err != nil || s.Version != version || slices.ContainsFunc(s.Jar.Cookies, func(c Cookie) bool { return c.Name == "" }):
		return nil, errDamaged
	}
	return &s.Jar, nil
}

func (k *Keeper) lock() (tokenstore.Writer, error) {
	s, err := k.entry()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), lockWait)
	defer cancel()
	w, err := s.Lock(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("another postern is saving its cookies and has not finished; is that one suspended?")
	}
	return w, err
}

func put(w tokenstore.Writer, j *Jar) error {
	data, err := encode(j)
	if err != nil {
		return err
	}
	return w.Put(data)
}

// Update stores the cookies that a reply has set, and returns the resulting jar. sent is the jar that the request used.
// If the user has logged in or out since then, nothing is stored. After an error the change is kept in memory, and the
// next Update tries to store it.
func (k *Keeper) Update(sent *Jar, set []Cookie) (*Jar, error) {
	now := time.Now()
	if sent.With(set, now) == sent && k.unsaved.Load() == nil {
		return sent, nil
	}
	k.writing.Lock()
	defer k.writing.Unlock()
	w, err := k.lock()
	if err == nil {
		defer w.Unlock()
	}
	latest, unread := k.read()
	switch unsaved := k.unsaved.Load(); {
	case errors.Is(unread, errNone), unread == nil && latest.ID != sent.ID:
		k.unsaved.Store(nil)
		return sent, nil
	case unread != nil && unsaved != nil && unsaved.ID == sent.ID:
		latest, err = unsaved, unread
	case unread != nil:
		latest, err = sent, unread
	}
	latest = latest.With(set, now)
	if err == nil {
		err = put(w, latest)
	}
	if err != nil {
		k.unsaved.Store(latest)
	} else {
		k.unsaved.Store(nil)
	}
	return latest, err
}

// Prepare returns the reason why Replace would fail, so that the user does not sign in for nothing.
func (k *Keeper) Prepare() error {
	s, err := k.entry()
	if err != nil {
		return err
	} else if _, err := k.read(); errors.Is(err, errNewer) {
		return err
	}
	return s.Prepare()
}

// Replace stores the jar of a new sign-in.
func (k *Keeper) Replace(j *Jar) error {
	w, err := k.lock()
	if err != nil {
		return err
	}
	defer w.Unlock()
	return put(w, j)
}

// Forget removes the jar, even one that can't be read, and reports whether there was one.
func (k *Keeper) Forget() (bool, error) {
	s, err := k.entry()
	if err != nil {
		return false, err
	} else if has, err := s.Has(); !has {
		return false, err
	}
	w, err := k.lock()
	if err != nil {
		return true, err
	}
	defer w.Unlock()
	return true, w.Delete()
}
